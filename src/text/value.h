#pragma once

// Reads one value of a document as people type it. What is ambiguous is refused, never guessed.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/cluster.h"
#include "model/core/names.h"
#include "src/text/document.h"

namespace autotune {

struct Range {
  double least = 0;
  double most = 0;

  [[nodiscard]] bool holds(double number) const { return number >= least && number <= most; }
  [[nodiscard]] std::string advice() const;
};

// A node and its name in messages, such as "layout.tp". Every reader throws a located Error.
class Value {
 public:
  Value(const DocNode& node, std::string key) : node_(&node), key_(std::move(key)) {}

  [[nodiscard]] const DocNode& node() const { return *node_; }
  [[nodiscard]] const std::string& key() const { return key_; }

  // A map's entry, under its own key.
  [[nodiscard]] Value entry(const DocNode& child) const;
  // The items of a list, or else the value itself.
  [[nodiscard]] std::vector<Value> items() const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool boolean() const;
  // 4096, 4,096, 4_096, 4096.0, 4.096e3 or 4k.
  [[nodiscard]] int integer(Range range) const;
  [[nodiscard]] double number(Range range) const;
  // 15T, 300B, 1.5e12: these suffixes are powers of ten.
  [[nodiscard]] double large_count(Range range) const;
  // 4GB, 4 GiB, 512MiB, or a plain count of bytes that is too large to mean gigabytes.
  [[nodiscard]] Bytes bytes() const;
  // As bytes(), or a share of `whole`: 5% or 0.05.
  [[nodiscard]] Bytes bytes_or_share(Bytes whole) const;
  // The index of the value among `words`, whatever its case and hyphens.
  [[nodiscard]] std::size_t word(std::span<const std::string_view> words) const;

  template <class Enum>
  [[nodiscard]] Enum choice() const {
    return static_cast<Enum>(word(names(Enum{})));
  }

  // Whether it is this one word, whatever its case and hyphens.
  [[nodiscard]] bool is(std::string_view word) const;

  // Throws "job.yaml:7: layout.tp = 0 " and then the complaint.
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  const DocNode* node_;
  std::string key_;
};

}  // namespace autotune
