#pragma once

#include <initializer_list>
#include <random>

namespace autotune {

// The standard fixes the engine's numbers, but not those of its distributions.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }
  double real(double least, double most) { return least + (most - least) * engine_() * 0x1p-32; }
  bool chance(double share) { return real(0, 1) < share; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
  }

 private:
  std::mt19937 engine_;
};

}  // namespace autotune
