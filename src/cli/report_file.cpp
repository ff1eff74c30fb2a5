#include "src/cli/report_file.h"

#include "src/cli/console.h"
#include "src/text/save.h"

namespace autotune {
namespace {

constexpr std::size_t kLargestReport = 2'000'000;

void save_report(const std::string& file, std::string_view page) {
  const std::filesystem::path backup = save(file, page);
  if (!backup.empty()) {
    const bool was_report =
        file_size(backup) <= kLargestReport &&
        read_text_file(backup, kLargestReport).starts_with(page.substr(0, page.find("<style>")));
    if (was_report) {
      remove(backup);
    } else {
      print_note("the earlier file is kept as " + backup.string());
    }
  }
  print_note("wrote " + file);
}

}  // namespace

void Reporter::deliver(std::string_view result, const std::function<std::string()>& page) const {
  if (!file_.empty()) {
    const std::string html = page();
    inputs_.spare(file_, "--report");
    save_report(file_, html);
  }
  print_result(result);
}

}  // namespace autotune
