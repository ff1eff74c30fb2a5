// `profile` as a library call: the command's own measurement, in a child process.

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "autotune/autotune.h"
#include "src/calibrate/python.h"
#include "src/text/text.h"

namespace autotune {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

File opened(int descriptor, const char* mode) {
  File file(fdopen(descriptor, mode), std::fclose);
  if (!file)
    throw Error("", fmt::format("`profile` cannot start: {}", std::strerror(errno)),
                ErrorKind::failed);
  return file;
}

std::string rest_of(const File& file, std::FILE* echo = nullptr) {
  std::string text;
  for (int letter; (letter = std::fgetc(file.get())) != EOF; text += static_cast<char>(letter)) {
    if (echo != nullptr) std::fputc(letter, echo);
  }
  return text;
}

// Returns what the child printed. Its messages pass through, and its last error is thrown.
std::string run_child(std::vector<std::string> words, const std::string& input,
                      const std::stop_token& stop) {
  const File in = opened(memfd_create("job", MFD_CLOEXEC), "w+");
  const File out = opened(memfd_create("summary", MFD_CLOEXEC), "w+");
  std::fputs(input.c_str(), in.get());
  std::rewind(in.get());
  std::array ends{-1, -1};
  std::ignore = pipe2(ends.data(), O_CLOEXEC);
  const File messages = opened(ends[0], "r");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int target = STDIN_FILENO;
  for (const int source : {fileno(in.get()), fileno(out.get()), ends[1]})
    posix_spawn_file_actions_adddup2(&actions, source, target++);
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, words[0].c_str(), &actions, nullptr, argv_of(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (failure != 0) {
    throw Error(
        "",
        fmt::format("`profile` needs {}, which cannot be started: {}; name it in the options",
                    words[0], std::strerror(failure)),
        ErrorKind::failed);
  }

  std::string told;
  {
    const std::stop_callback interrupt(stop, [child] { kill(child, SIGTERM); });
    told = rest_of(messages, stderr);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status != 0 && stop.stop_requested())
    throw Error("", "the measurement was stopped", ErrorKind::cancelled);
  if (status != 0) {
    constexpr std::string_view kLabel = "error: ";
    const std::size_t at = told.rfind(kLabel);
    throw Error("",
                at == std::string::npos ? "the measurement ended early; see its messages"
                                        : std::string(trimmed(told.substr(at + kLabel.size()))),
                ErrorKind::failed);
  }
  std::rewind(out.get());
  return rest_of(out);
}

}  // namespace

std::string profile(const Job& job, const ProfileOptions& options) {
  if (options.out.empty()) throw Error("", "`profile` needs `out`, a folder for the measurements");
  if (options.device != "cuda" && options.device != "cpu")
    throw Error("", "device must be cuda or cpu");
  const bool layers =
      !options.run.empty() || options.sharded || !options.batch.empty() || !options.seq.empty();
  if (options.hardware ? layers : !options.aiob.empty())
    throw Error("", "aiob needs hardware, which takes none of run, batch, seq and sharded");
  InputFiles inputs;
  if (const auto file = job.origins.find(""); file != job.origins.end()) inputs.add(file->second);
  spare_inputs(inputs, job, options.out);
  inputs.spare(options.aiob, "--aiob");
  if (!options.hardware) {
    const std::string summary = run_child(probe_request(complete(job), options), "", options.stop);
    return summary + probe_caveat(job, options);
  }
  std::vector<std::string> words{options.command,
                                 "profile",
                                 "/dev/stdin",
                                 "--hardware",
                                 "--out=" + options.out,
                                 "--device=" + options.device,
                                 fmt::format("--seconds={}", options.seconds)};
  if (options.timeout_s) words.push_back(fmt::format("--timeout={}", *options.timeout_s));
  if (!options.aiob.empty()) words.push_back("--aiob=" + options.aiob);
  return run_child(words, to_json(job), options.stop);
}

}  // namespace autotune
