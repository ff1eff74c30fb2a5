#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "src/text/document.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// Of the string or comment that the text starts with; otherwise 1.
std::size_t json_span(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size()) + 2;
  if (!text.starts_with('"')) return 1;
  std::size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

// Python's json writes these three numbers bare. A document holds every scalar as text anyway.
std::string with_non_finite_quoted(std::string_view text) {
  std::string strict;
  while (!text.empty()) {
    std::string_view piece = text.substr(0, json_span(text));
    std::string_view quote;
    for (const std::string_view number : {"NaN", "Infinity", "-Infinity"}) {
      if (!text.starts_with(number)) continue;
      piece = number;
      quote = "\"";
    }
    strict.append(quote).append(piece).append(quote);
    text.remove_prefix(piece.size());
  }
  return strict;
}

// transformers writes them as {"__float__": "Infinity"}.
void unwrap_floats(DocNode& node) {
  for (DocNode& child : node.children) unwrap_floats(child);
  const DocNode* number = node.find("__float__");
  if (number == nullptr || !number->is_scalar() || node.children.size() != 1) return;
  node.text = number->text;
  node.kind = DocNode::Kind::scalar;
  node.children.clear();
}

class JsonEvents : public nlohmann::json::json_sax_t {
 public:
  JsonEvents(std::string_view text, std::string_view source)
      : text_(text), source_(source), stream_(std::string(text)) {}

  DocNode parse() {
    nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return builder_.take();
  }

  bool null() override { return add(DocNode::Kind::null, ""); }
  bool boolean(bool value) override { return scalar(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return scalar(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return scalar(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return scalar(text);
  }
  bool string(string_t& value) override { return scalar(value); }
  bool key(string_t& value) override { return scalar(value); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON text has none
  bool start_object(std::size_t /*size*/) override { return open(DocNode::Kind::map); }
  bool start_array(std::size_t /*size*/) override { return open(DocNode::Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's text is "[its id] its own position: the reason".
    std::string_view reason = error.what();
    for (const std::string_view end : {"] ", ": "}) {
      const std::size_t found = reason.find(end);
      if (found != std::string_view::npos) reason.remove_prefix(found + end.size());
    }
    reason = reason.substr(0, reason.find("; last read:"));  // which may be a password
    throw error_at(place(), "", "not valid JSON in UTF-8: " + shown(reason));
  }

 private:
  // Events carry no position, so lines are counted up to the last byte that the parser took.
  std::string place() {
    const std::streamoff taken = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < taken; ++counted_) {
      if (text_[static_cast<std::size_t>(counted_)] == '\n') ++line_;
    }
    return std::string(source_) + ':' + std::to_string(line_);
  }

  bool add(DocNode::Kind kind, const std::string& text) {
    builder_.add({.kind = kind, .text = text, .place = place()});
    return true;
  }
  bool scalar(const std::string& text) { return add(DocNode::Kind::scalar, text); }
  bool open(DocNode::Kind kind) {
    builder_.open(kind, place());
    return true;
  }
  bool close() {
    builder_.close();
    return true;
  }

  std::string_view text_;
  std::string_view source_;
  std::istringstream stream_;
  DocumentBuilder builder_{kMaxJsonNodes};
  std::streamoff counted_ = 0;
  int line_ = 1;
};

}  // namespace

DocNode parse_json(std::string_view text, std::string_view source) {
  const std::string strict = with_non_finite_quoted(text);
  DocNode document = JsonEvents(strict, source).parse();
  unwrap_floats(document);
  return document;
}

bool is_utf8(std::string_view text) {
  try {
    return !nlohmann::json(std::string(text)).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace autotune
