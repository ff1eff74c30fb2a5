#include "src/formats/logs/log_lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <system_error>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kLogBuffer = std::size_t{64} << 10U;
constexpr std::size_t kLongestNumber = 40;
constexpr double kLargestFigure = 1e15;
constexpr double kLargestLogCount = 2e9;

bool starts_thousands(std::string_view text) {
  return text.starts_with(',') &&
         std::min(text.find_first_not_of("0123456789", 1), text.size()) == 4;
}

}  // namespace

LogLines::LogLines(const std::filesystem::path& file)
    : file_(file.string()), stream_(file, std::ios::binary) {
  if (!stream_)
    throw error_at(file_, "", "cannot be opened: " + std::generic_category().message(errno));
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored))
    throw error_at(file_, "", "this is a folder; name the logs in it");
  refill();
  if (buffer_.starts_with("\x1f\x8b"))
    throw error_at(file_, "", "this file is compressed; unpack it, or give it as <(zcat FILE)");
  if (buffer_.starts_with("\xff\xfe") || buffer_.starts_with("\xfe\xff"))
    throw error_at(file_, "", "this is text in UTF-16; save it as UTF-8");
}

bool LogLines::refill() {
  buffer_.resize(kLogBuffer);
  stream_.read(buffer_.data(), kLogBuffer);
  if (stream_.bad())
    throw error_at(file_, "", "cannot be read: " + std::generic_category().message(errno));
  buffer_.resize(stream_.gcount());
  at_ = 0;
  return !buffer_.empty();
}

std::string LogLines::whole(std::size_t most_bytes) {
  std::string text = buffer_;
  while (refill()) {
    text += buffer_;
    if (text.size() <= most_bytes) continue;
    throw error_at(
        file_, "",
        fmt::format("is longer than the limit of {} bytes; keep fewer rows", most_bytes));
  }
  return text;
}

std::optional<std::string_view> LogLines::next() {
  const char before = last_break_;
  last_break_ = '\0';
  line_.clear();
  while (last_break_ == '\0' && line_.size() < kLogBuffer && (at_ < buffer_.size() || refill())) {
    const auto begin = buffer_.begin() + static_cast<std::ptrdiff_t>(at_);
    const auto end =
        std::find_if(begin, buffer_.end(), [](char c) { return c == '\n' || c == '\r'; });
    line_.append(begin, end);
    at_ = end - buffer_.begin();
    if (end != buffer_.end()) last_break_ = buffer_[at_++];
  }
  if (last_break_ == '\0' && line_.empty()) return std::nullopt;
  number_ += static_cast<int>(before == '\n');
  line_ = without_colours(plain_text(line_), "");
  std::ranges::replace(line_, '\t', ' ');
  if (last_break_ == '\0') line_.resize(line_.find_last_of(" |") + 1);
  return line_;
}

std::string LogLines::place() const { return fmt::format("{}:{}", file_, number_); }

bool mentions(std::string_view line, std::string_view text) {
  return line.find(text) != std::string_view::npos;
}

std::string_view text_after(std::string_view line, std::string_view label) {
  const std::size_t at = line.find(label);
  return at == std::string_view::npos ? std::string_view() : line.substr(at + label.size());
}

std::optional<double> number_after(std::string_view line, std::string_view label,
                                   std::string_view then) {
  std::string_view rest = trimmed(text_after(line, label));
  if (rest.empty() || !is_digit(rest.front())) return std::nullopt;
  std::string digits;
  for (; !rest.empty() && digits.size() < kLongestNumber; rest.remove_prefix(1)) {
    if (starts_thousands(rest) && !mentions(digits, ".")) continue;
    if (!mentions("0123456789.eE+-", rest.substr(0, 1))) break;
    digits += rest.front();
  }
  double number = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  const bool whole = status == std::errc() && end == digits.data() + digits.size();
  if (!whole || number > kLargestFigure || !trimmed(rest).starts_with(then)) return std::nullopt;
  return number;
}

int count_after(std::string_view line, std::string_view label, std::string_view then) {
  const double number = number_after(line, label, then).value_or(0);
  return number > kLargestLogCount ? 0 : static_cast<int>(number);
}

}  // namespace autotune
