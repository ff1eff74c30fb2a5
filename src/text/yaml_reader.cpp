#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "src/text/document.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// A stray "---" makes an empty document. On some bad input yaml-cpp yields them without end.
constexpr int kMaxDocuments = 8;

std::string place_of_mark(std::string_view source, const YAML::Mark& mark) {
  return std::string(source) + (mark.is_null() ? "" : ':' + std::to_string(mark.line + 1));
}

class YamlEvents : public YAML::EventHandler {
 public:
  explicit YamlEvents(std::string_view source) : source_(source) {}

  DocNode take() { return std::move(document_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    start_ = place_of_mark(source_, mark);
    anchors_.clear();
    if (++documents_ > kMaxDocuments) {
      throw error_at(start_, "", "not valid YAML: a stray comma or \"---\"; remove it");
    }
  }

  void OnDocumentEnd() override {
    DocNode root = builder_.take();
    if (root.is_null()) return;
    if (!document_.is_null()) {
      throw error_at(start_, "",
                     "a second YAML document starts here; keep one, without \"---\" inside it and "
                     "with its sections indented alike");
    }
    document_ = std::move(root);
  }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.place = place_of_mark(source_, mark)}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    add({.kind = DocNode::Kind::scalar, .text = value, .place = place_of_mark(source_, mark)},
        anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) {
      throw error_at(place_of_mark(source_, mark), "",
                     "this alias is inside the value that it names");
    }
    builder_.add(target->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(DocNode::Kind::list, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(DocNode::Kind::map, mark, tag, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  // A tag of the writer's own, such as !include, would change what the value means.
  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.size() <= 1 || tag.starts_with("tag:yaml.org,2002:")) return;
    throw error_at(place_of_mark(source_, mark), "",
                   "the tag " + shown(tag) + " is not supported; write the value itself");
  }

  void add(const DocNode& node, YAML::anchor_t anchor) {
    builder_.add(node);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
  }

  void open(DocNode::Kind kind, const YAML::Mark& mark, const std::string& tag,
            YAML::anchor_t anchor) {
    check_tag(mark, tag);
    builder_.open(kind, place_of_mark(source_, mark));
    open_anchors_.push_back(anchor);
  }

  void close() {
    const DocNode& node = builder_.close();
    if (open_anchors_.back() != YAML::NullAnchor) anchors_[open_anchors_.back()] = node;
    open_anchors_.pop_back();
  }

  std::string_view source_;
  DocumentBuilder builder_;
  DocNode document_;
  std::string start_;
  int documents_ = 0;
  std::map<YAML::anchor_t, DocNode> anchors_;
  std::vector<YAML::anchor_t> open_anchors_;
};

// The parser names the token at which it gave up; the usual causes lie on that line or before it.
std::string syntax_advice(std::string_view text, int failed_line) {
  std::istringstream lines{std::string(text)};
  std::string line;
  bool at_start = true;
  for (int number = 1; number <= failed_line && std::getline(lines, line); ++number) {
    const std::string_view content = trimmed(line);
    if (content.empty() || content.starts_with('#') || content.starts_with("---")) continue;
    const std::string name = "line " + std::to_string(number);
    if (line.find('\t') < line.find_first_not_of(" \t")) {
      return name + " is indented with a tab; use spaces";
    }
    if (at_start && content.find_first_of(":{[") == std::string_view::npos) {
      return name + " is not key: value; start a title or a comment with #";
    }
    at_start = false;
  }
  return "check the indentation, the quotes, the brackets and the space after each colon";
}

}  // namespace

DocNode parse_yaml(std::string_view text, std::string_view source) {
  // yaml-cpp lets a quote that is never closed take the rest of a file that ends with a newline.
  std::istringstream stream(plain_text(text.substr(0, text.find_last_not_of(" \t\r\n") + 1)));
  YamlEvents events(source);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(events)) {
    }
  } catch (const YAML::Exception& error) {
    // After a colon the library quotes the file, where a password may stand.
    const std::string reason = error.msg.substr(0, error.msg.find(": "));
    throw error_at(place_of_mark(source, error.mark), "",
                   "not valid YAML (" + shown(reason) + "); " +
                       syntax_advice(stream.str(), error.mark.line + 1));
  }
  return events.take();
}

}  // namespace autotune
