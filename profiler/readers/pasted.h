#pragma once

// Another tool's output, as it comes out of a terminal, a log or a web page.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/text.h"

namespace autotune {

struct PastedLine {
  int number = 0;
  std::string text;  // without colour codes, and with only plain spaces and tabs

  // Split at white space, and at the bars and marks that Markdown adds.
  [[nodiscard]] std::vector<std::string_view> words() const;
};

class Pasted {
 public:
  Pasted(std::string_view text, std::string file);

  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] const std::vector<PastedLine>& lines() const { return lines_; }  // none blank
  [[nodiscard]] bool mentions(std::string_view text) const;

  // Throws "file:line: " and the complaint.
  [[noreturn]] void refuse(int line, std::string_view complaint) const;

  // Refuses a word that is not a positive number.
  [[nodiscard]] double positive(const PastedLine& line, std::string_view name,
                                std::string_view word) const;

 private:
  std::string file_;
  std::vector<PastedLine> lines_;
};

// Only if the whole word is a finite number.
std::optional<double> number_in(std::string_view word);

}  // namespace autotune
