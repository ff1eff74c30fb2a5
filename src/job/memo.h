#pragma once

#include <map>
#include <mutex>
#include <string>

namespace autotune {

// Remembers what was made of the embedded files, which never change. Safe in several threads.
template <class Result>
class Memo {
 public:
  template <class Make>
  Result get(const std::string& key, Make make) {
    const std::lock_guard lock(mutex_);
    if (const auto known = results_.find(key); known != results_.end()) return known->second;
    if (results_.size() >= kMostKeys) results_.clear();
    return results_[key] = make();
  }

 private:
  static constexpr std::size_t kMostKeys = 256;
  std::mutex mutex_;
  std::map<std::string, Result> results_;
};

}  // namespace autotune
