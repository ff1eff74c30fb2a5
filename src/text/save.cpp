#include "src/text/save.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>
#include <tuple>

#include "src/text/origins.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;  // as in Linux
constexpr mode_t kNewFileMode = 0666;
constexpr mode_t kOwnerMode = 0600;

[[noreturn]] void refuse(const fs::path& file, const std::string& reason) {
  throw error_at(file.string(), "",
                 fmt::format("cannot be written: {}; name another place", reason));
}

void check_call(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

// The file behind a link, which need not exist yet.
fs::path target_of(fs::path file) {
  for (int links = 0; links < kMostLinks && fs::is_symlink(file); ++links)
    file = file.parent_path() / fs::read_symlink(file);
  return file;
}

// A file on its way to a name, with the mode and owner of `model` if that exists. It is removed
// unless it arrives, and hidden, so that `fit` passes over one that a crash has left.
class DraftFile {
 public:
  DraftFile(const fs::path& model, std::string_view tag)
      : path_(model.parent_path() /
              fmt::format(".{}.{}.{}", model.filename().string(), syscall(SYS_gettid), tag)),
        has_model_(stat(model.c_str(), &model_) == 0) {
    unlink(path_.c_str());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       has_model_ ? kOwnerMode : kNewFileMode);
    check_call(descriptor_ >= 0);
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() {
    close(descriptor_);
    unlink(path_.c_str());
  }

  void write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(descriptor_, text.data(), text.size());
      check_call(written >= 0);
      text.remove_prefix(written);
    }
    finish();
  }

  void copy(const fs::path& file) const {
    fs::copy_file(file, path_, fs::copy_options::overwrite_existing);
    finish();
  }

  void become(const fs::path& file) const { fs::rename(path_, file); }

 private:
  // Only root may give a file away, and some file systems have no modes.
  void finish() const {
    if (has_model_) {
      if (fchown(descriptor_, model_.st_uid, model_.st_gid) != 0)
        std::ignore = fchown(descriptor_, static_cast<uid_t>(-1), model_.st_gid);
      fchmod(descriptor_, model_.st_mode & ACCESSPERMS);
    }
    check_call(fsync(descriptor_) == 0);
  }

  fs::path path_;
  struct stat model_ {};
  bool has_model_;
  int descriptor_ = -1;
};

bool holds(const fs::path& file, std::string_view text) {
  if (fs::file_size(file) != text.size()) return false;
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  return content.str() == text;
}

fs::path back_up(const fs::path& file) {
  const DraftFile draft(file, "old");
  draft.copy(file);
  for (int number = 1;; ++number) {
    fs::path backup = fmt::format("{}.{}{}", file.string(), number, kBackupExtension);
    if (fs::exists(fs::symlink_status(backup))) continue;
    draft.become(backup);
    return backup;
  }
}

}  // namespace

void prepare_to_save(const fs::path& file) {
  try {
    if (file.has_parent_path()) fs::create_directories(file.parent_path());
    if (!file.has_filename() || (fs::exists(file) && !fs::is_regular_file(file))) {
      refuse(file, "it is not a plain file");
    }
    const DraftFile attempt(target_of(file), "new");
  } catch (const std::system_error& error) {
    refuse(file, error.code().message());
  }
}

fs::path save(const fs::path& file, std::string_view text) {
  prepare_to_save(file);
  try {
    const fs::path target = target_of(file);
    const DraftFile draft(target, "new");
    draft.write(text);
    fs::path backup = fs::exists(target) && !holds(target, text) ? back_up(target) : fs::path();
    draft.become(target);
    return backup;
  } catch (const std::system_error& error) {
    refuse(file, error.code().message());
  }
}

}  // namespace autotune
