#include <array>
#include <cstdint>
#include <string>

#include "src/shell/syntax.h"
#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

struct BinaryOperator {
  std::string_view sign;
  int precedence;
};

// Longer signs first.
constexpr auto kBinaryOperators = std::to_array<BinaryOperator>({
    {"**", 8},
    {"<<", 5},
    {">>", 5},
    {"<=", 4},
    {">=", 4},
    {"==", 3},
    {"!=", 3},
    {"&&", 2},
    {"||", 1},
    {"*", 7},
    {"/", 7},
    {"%", 7},
    {"+", 6},
    {"-", 6},
    {"<", 4},
    {">", 4},
});
constexpr int kBitsOfANumber = 63;
constexpr int kMaxOperands = 1024;  // variables may hold expressions, which multiply the work

// A result that cannot be known is recorded, and the rest is computed to no effect.
class Arithmetic {
 public:
  explicit Arithmetic(const Variables& variables) : variables_(variables) {}

  std::string result(std::string_view text) {
    const long long value = whole(text, 0);
    return gap_.empty() ? std::to_string(value) : gap_;
  }

 private:
  long long fail(char kind = kUnknown, std::string_view name = "") {
    if (gap_.empty()) gap_ = gap(kind, name);
    return 0;
  }

  bool take(std::string_view sign) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  long long whole(std::string_view text, int depth) {
    if (has_gap(text)) return fail(kUnknown, gap_name(text));
    if (trimmed(text).empty()) return 0;
    const std::string_view outer = rest_;
    rest_ = text;
    const long long value = conditional(depth + 1);
    if (!trimmed(rest_).empty()) fail();
    rest_ = outer;
    return value;
  }

  long long conditional(int depth) {
    const long long condition = binary(1, depth);
    if (!gap_.empty() || !take("?")) return condition;
    const long long chosen = conditional(depth + 1);
    if (!take(":")) return fail();
    const long long otherwise = conditional(depth + 1);
    return condition != 0 ? chosen : otherwise;
  }

  long long binary(int least_precedence, int depth) {
    long long left = operand(depth);
    while (gap_.empty()) {
      const BinaryOperator* next = next_operator();
      if (next == nullptr || next->precedence < least_precedence) break;
      take(next->sign);
      const long long right = binary(next->precedence + (next->sign == "**" ? 0 : 1), depth + 1);
      left = apply(next->sign, left, right);
    }
    return left;
  }

  const BinaryOperator* next_operator() {
    for (const BinaryOperator& candidate : kBinaryOperators) {
      if (trimmed(rest_).starts_with(candidate.sign)) return &candidate;
    }
    return nullptr;
  }

  long long operand(int depth) {
    if (depth > kMaxShellDepth || ++operands_ > kMaxOperands || take("++") || take("--"))
      return fail();
    if (take("-")) return apply("-", 0, operand(depth + 1));
    if (take("+")) return operand(depth + 1);
    if (take("!")) return operand(depth + 1) == 0 ? 1 : 0;
    if (take("(")) {
      const long long value = conditional(depth + 1);
      return take(")") ? value : fail();
    }
    if (const std::string name(rest_.substr(0, name_length(rest_))); !name.empty()) {
      take(name);
      const auto found = variables_.find(name);
      // Bash would take 0, which is never the size that was meant.
      if (found == variables_.end() || found->second.empty()) return fail(kUnknown, name);
      return whole(found->second.front(), depth);
    }
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    take(digits);
    const bool octal = digits.size() > 1 && digits[0] == '0';
    const std::optional<long long> number = whole_number(digits);
    return number && !octal ? *number : fail();
  }

  long long product(long long left, long long right) {
    long long value = 0;
    return __builtin_mul_overflow(left, right, &value) ? fail() : value;
  }

  long long power(long long base, long long exponent) {
    if (exponent < 0 || exponent > kBitsOfANumber) return fail();
    long long value = 1;
    for (; exponent > 0; --exponent) value = product(value, base);
    return value;
  }

  long long quotient(long long left, long long right) {
    if (right == 0) return fail();
    return right == -1 ? product(left, right) : left / right;
  }

  long long apply(std::string_view sign, long long left, long long right) {
    long long value = 0;
    if (sign == "+") return __builtin_add_overflow(left, right, &value) ? fail() : value;
    if (sign == "-") return __builtin_sub_overflow(left, right, &value) ? fail() : value;
    if (sign == "*") return product(left, right);
    if (sign == "/") return quotient(left, right);
    if (sign == "%") return left - product(quotient(left, right), right);
    if (sign == "**") return power(left, right);
    if (sign == "<<") return product(left, power(2, right));
    if (sign == ">>") return right < 0 || right > kBitsOfANumber ? fail() : left >> right;
    return holds(sign, left, right) ? 1 : 0;
  }

  static bool holds(std::string_view sign, long long left, long long right) {
    if (sign == "&&") return left != 0 && right != 0;
    if (sign == "||") return left != 0 || right != 0;
    if (left == right) return sign.ends_with('=') && sign != "!=";
    return sign == "!=" || sign.starts_with(left < right ? '<' : '>');
  }

  const Variables& variables_;
  std::string_view rest_;
  std::string gap_;
  int operands_ = 0;
};

}  // namespace

std::string shell_arithmetic(std::string_view expression, const Variables& variables) {
  return Arithmetic(variables).result(expression);
}

}  // namespace autotune
