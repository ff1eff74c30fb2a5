// The command line's grammar. This is the only file that includes CLI11.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <exception>
#include <string>
#include <vector>

#include "src/cli/console.h"
#include "src/cli/measure_verbs.h"
#include "src/cli/run_verbs.h"
#include "src/cli/verbs.h"
#include "src/job/sections.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kMostPlans = 100000;  // as in the library
constexpr int kMostTrials = 1000;
constexpr int kMostSteps = 100000;
constexpr int kMostThreads = 1024;
constexpr int kMostSeconds = 86400;

constexpr const char* kFooter = R"(A job file needs three lines:
  model: llama3-70b          # a preset, a Hugging Face config.json, or org/name
  cluster: {gpu: h100, gpus: 256}
  training: {seq_len: 8192, global_batch: 256}

Examples:
  autotune search job.yaml --set gpus=512
  autotune estimate job.yaml --set tp=8 --set pp=4
  autotune export job.yaml --to megatron > flags.sh
  autotune export my_config.yaml --set gpu=h100 --set gpus=8 --diff

Each verb has its own --help.
Exit status: 0 done; 1 nothing fits; 2 bad input, an illegal layout or a failed measurement.)";

// Everything that the command line can say, and the status of the verb that ran.
struct Command {
  JobRequest job;
  SearchOptions search;
  RanksOptions ranks;
  std::vector<std::string> against;
  SweepOptions sweep;
  bool csv = false;
  std::string workload;
  std::string export_target;
  ExportOptions export_options;
  ProfileCommand profile;
  std::vector<std::string> check;
  TuneOptions tune;
  std::string out;
  std::vector<std::string> files;
  std::vector<std::string> variables;
  bool trust_remote_code = false;
  Status status = Status::done;
};

CLI::Option* add_repeatable(CLI::App* verb, const char* name, std::vector<std::string>& values,
                            const char* type, const char* summary) {
  return verb->add_option(name, values, summary)
      ->type_name(type)
      ->expected(1)
      ->allow_extra_args(false)
      ->take_all();
}

CLI::Option* add_overrides(CLI::App* verb, JobRequest& job) {
  return add_repeatable(verb, "--set", job.overrides, "KEY=VALUE",
                        "Set a key of the job, as in gpu=h200 or layout.tp=8; repeatable");
}

void add_report(CLI::App* verb, JobRequest& job) {
  verb->add_option("--report", job.report, "Also write a page that works offline")
      ->type_name("FILE.html");
}

CLI::App* add_job_verb(CLI::App& app, const char* name, const char* summary, JobRequest& job) {
  CLI::App* verb = app.add_subcommand(name, summary);
  verb->add_option("JOB", job.file, "A job file, or your trainer's own config or script")
      ->required()
      ->type_name("FILE");
  add_overrides(verb, job);
  verb->add_flag("--json", job.json, "Print one JSON object");
  return verb;
}

CLI::Option* add_count(CLI::App* verb, const char* name, int& count, int most,
                       const char* summary) {
  return verb->add_option(name, count, summary)
      ->type_name("N")
      ->check(CLI::Range(1, most).description(""));
}

void add_threads(CLI::App* verb, SearchOptions& options) {
  add_count(verb, "--threads", options.threads, kMostThreads,
            "Threads of the search (default: every core)");
}

void add_search(CLI::App& app, Command& command) {
  CLI::App* verb = add_job_verb(
      app, "search", "Rank the layouts that fit, and print the best one's flags", command.job);
  add_count(verb, "--top", command.search.top, kMostPlans, "Plans to print (default: 10)");
  add_threads(verb, command.search);
  add_report(verb, command.job);
  verb->callback([&] { command.status = run_search(command.job, command.search); });
}

void add_estimate(CLI::App& app, Command& command) {
  CLI::App* verb =
      add_job_verb(app, "estimate", "Show one layout's memory by stage and kind, and time by cause",
                   command.job);
  add_repeatable(verb, "--against", command.against, "KEY=VALUE",
                 "Compare with this change, as in tp=4; repeatable");
  add_report(verb, command.job);
  verb->callback([&] { command.status = run_estimate(command.job, command.against); });
}

void add_sweep(CLI::App& app, Command& command) {
  CLI::App* verb =
      add_job_verb(app, "sweep", "Find the best plan for each value of some keys", command.job);
  add_repeatable(verb, "--over", command.sweep.over, "KEY=VALUES",
                 "As in gpus=64..4096, gpus=64..512:64 or gpu=h100,b200; repeatable")
      ->required();
  verb->add_option("--days", command.sweep.days,
                   "Name the fewest GPUs that finish training.tokens in time")
      ->type_name("N")
      ->check([](const std::string& text) {
        return std::strtod(text.c_str(), nullptr) > 0 ? "" : "must be a number above 0";
      });
  verb->add_flag("--csv", command.csv, "Print every figure and layout key as CSV")
      ->excludes("--json");
  add_threads(verb, command.sweep.search);
  add_report(verb, command.job);
  verb->callback([&] { command.status = run_sweep(command.job, command.sweep, command.csv); });
}

void add_price(CLI::App& app, Command& command) {
  CLI::App* verb = app.add_subcommand("price", "Time an AICB workload's calls on a cluster");
  verb->add_option("WORKLOAD", command.workload, "AICB's CSV file")->required()->type_name("FILE");
  verb->add_option("JOB", command.job.file, "A job file, for its cluster")->type_name("FILE");
  add_overrides(verb, command.job);
  verb->add_flag("--json", command.job.json, "Print one JSON object");
  verb->callback([&] { command.status = run_price(command.workload, command.job); });
}

void add_ranks(CLI::App& app, Command& command) {
  CLI::App* verb = add_job_verb(
      app, "ranks", "List a layout's process groups, and the links that they cross", command.job);
  add_repeatable(verb, "--token", command.ranks.tokens, "TOKEN",
                 "Only the groups in which these vary, as in dp-cp; repeatable");
  verb->add_flag("--independent-ep", command.ranks.independent_ep,
                 "Carve ep out of dp, so that a dp group has dp / ep ranks");
  verb->callback([&] { command.status = run_ranks(command.job, command.ranks); });
}

void add_export(CLI::App& app, Command& command) {
  CLI::App* verb = add_job_verb(
      app, "export", "Write the job's layout, or the best one, for a launcher", command.job);
  constexpr std::size_t kHelpColumns = 68;  // beside CLI11's column of names
  std::string summary;
  for (const std::string& line :
       wrap("What to write: " + one_of(export_target_names()), kHelpColumns))
    summary += (summary.empty() ? "" : "\n") + line;
  CLI::Option* to = verb->add_option("--to", command.export_target, summary)->type_name("TARGET");
  verb->get_option("JOB")->required(false);
  verb->add_option("--like", command.job.like, "Print this trainer's file with the plan's settings")
      ->type_name("FILE")
      ->excludes(to);
  verb->add_flag("--diff", command.export_options.diff, "Print only the lines that change")
      ->excludes(to);
  add_threads(verb, command.search);
  ExportOptions& options = command.export_options;
  verb->add_option("--stage", options.stage, "For aicb and simai: the pipeline stage (default: 0)")
      ->type_name("N");
  CLI::Option* test =
      verb->add_option("--collective", options.collective,
                       "For aicb and simai: test one collective, as all_reduce, on all GPUs")
          ->type_name("NAME");
  verb->add_option("--sizes", options.sizes, "Of that test, doubling (default: 1MiB..1GiB)")
      ->type_name("RANGE")
      ->needs(test);
  verb->callback([&] {
    if (command.job.file.empty()) command.job.file = command.job.like;
    if (command.job.file.empty()) throw CLI::RequiredError("JOB");
    options.to = command.export_target.empty() ? ExportTarget::like
                                               : find_export_target(command.export_target);
    command.status = run_export(command.job, command.search, options);
  });
}

Status profile(const JobRequest& job, const ProfileCommand& options) {
  if (options.self_check) return run_self_check(options);
  if (job.file.empty() || options.out.empty()) {
    throw Error("", "`profile` needs a JOB, and --out DIR for the measurements");
  }
  return options.hardware ? run_profile(job, options) : run_probe(job, options);
}

CLI::Option* add_sizes(CLI::App* verb, const char* name, std::vector<std::string>& sizes,
                       const char* summary) {
  return verb->add_option(name, sizes, summary)->type_name("N,N")->delimiter(',');
}

void add_profile(CLI::App& app, Command& command) {
  ProfileCommand& options = command.profile;
  CLI::App* verb = app.add_subcommand(
      "profile", "Measure one layer in PyTorch, or this machine's kernels and links");
  verb->add_option("JOB", command.job.file, "The job file")->type_name("FILE");
  add_overrides(verb, command.job);
  verb->add_option("--out", options.out, "The folder for the measurements")->type_name("DIR");
  verb->add_option("--device", options.device, "cuda (the default) or cpu")
      ->type_name("DEVICE")
      ->check(CLI::IsMember({"cuda", "cpu"}).description(""));
  CLI::Option* run =
      verb->add_option("--run", options.run,
                       "Measure your own script, as in 'torchrun ... pretrain_gpt.py {flags}'")
          ->type_name("COMMAND")
          ->check([](const std::string& text) { return text.empty() ? "names no command" : ""; });
  CLI::Option* batch =
      add_sizes(verb, "--batch", options.typed_batch, "Time each layer at these batch sizes");
  CLI::Option* seq =
      add_sizes(verb, "--seq", options.typed_seq, "Time each layer at these sequence lengths");
  CLI::Option* sharded = verb->add_flag("--sharded", options.sharded,
                                        "Under torchrun: compare tensor parallelism with none");
  run->excludes(batch, seq, sharded);
  verb->add_option("--timeout", options.timeout_s,
                   "Seconds to wait for a script (default: 600) or another rank (120)")
      ->type_name("N")
      ->check(CLI::Range(1, kMostSeconds).description(""));

  CLI::Option* hardware =
      verb->add_flag("--hardware", options.hardware,
                     "Time kernels, with no Python; under a launcher, collectives too")
          ->excludes(run, batch, seq, sharded);
  verb->add_option("--aiob", options.aiob, "Also write the best plan's times for AICB")
      ->type_name("FILE")
      ->needs(hardware);
  add_count(verb, "--seconds", options.seconds, kMostSeconds,
            "The most time to spend on kernels (default: 200)")
      ->needs(hardware);
  verb->add_flag("--self-check", options.self_check,
                 "Only compare each CUDA operator with the CPU; needs no JOB");
  verb->callback([&] { command.status = profile(command.job, options); });
}

void add_import(CLI::App& app, Command& command) {
  CLI::App* verb = app.add_subcommand("import", "Turn a launch script or config into a job file");
  verb->add_option("FILE", command.files,
                   "Your trainer's script or config, or a model's config.json")
      ->required()
      ->type_name("");
  add_overrides(verb, command.job);
  add_repeatable(verb, "--env", command.variables, "NAME=VALUE",
                 "A variable that the script reads; repeatable");
  verb->add_flag("--json", command.job.json, "Print one JSON object");
  verb->add_flag("--trust-remote-code", command.trust_remote_code,
                 "Run a checkpoint's own code, if its model has to be traced");
  verb->callback([&] {
    command.status = run_import(command.files, {command.job.overrides, command.variables},
                                command.job.json, command.trust_remote_code);
  });
}

void add_fit(CLI::App& app, Command& command) {
  CLI::App* verb = app.add_subcommand("fit", "Turn measurements into a profile");
  verb->add_option("PATH", command.files, "Measurements, or folders of them")
      ->required()
      ->type_name("");
  verb->add_option("--out", command.out, "The profile to write")->required()->type_name("FILE");
  CLI::Option* job =
      verb->add_option("--job", command.job.file, "What was measured, where the files do not say")
          ->type_name("FILE");
  add_overrides(verb, command.job)->needs(job);
  verb->add_option("--check", command.check, "Also show the error on these, which are not fitted")
      ->type_name("PATH");
  verb->callback(
      [&] { command.status = run_fit(command.files, command.job, command.check, command.out); });
}

void add_calibrate(CLI::App& app, Command& command) {
  CLI::App* verb = app.add_subcommand("calibrate", "Learn a profile from the logs of real runs");
  verb->add_option("LOG", command.files, "Logs of Megatron or torchtitan, or CSV files of runs")
      ->required()
      ->type_name("");
  verb->add_option("--out", command.out, "The profile to write")
      ->required()
      ->type_name("FILE")
      ->check([](const std::string& text) { return text.empty() ? "names no file" : ""; });
  verb->add_option("--job", command.job.file, "What ran, where the files do not say")
      ->type_name("FILE");
  add_overrides(verb, command.job);
  verb->add_flag("--json", command.job.json, "Print one JSON object");
  verb->callback([&] { command.status = run_calibrate(command.files, command.job, command.out); });
}

void add_tune(CLI::App& app, Command& command) {
  TuneOptions& options = command.tune;
  CLI::App* verb =
      add_job_verb(app, "tune", "Find the fastest layout in a few short trials", command.job);
  verb->add_option("--run", options.run, "A trial, as in 'torchrun ... pretrain_gpt.py {flags}'")
      ->required()
      ->type_name("COMMAND");
  verb->add_option("--out", options.out, "For the journal, logs and profile (default: tuned)")
      ->type_name("DIR");
  add_count(verb, "--trials", options.trials, kMostTrials,
            "The most trials, with those of the journal (default: 5)");
  add_count(verb, "--steps", options.steps, kMostSteps, "Steady steps of a trial (default: 10)");
  add_count(verb, "--timeout", options.timeout_s, kMostSeconds,
            "End a trial after so many seconds without a step (default: 600)");
  verb->add_flag("--dry-run", options.dry_run, "Show the likely trials, and run none");
  verb->add_flag("--retry", options.retry, "Forget the trials that crashed or hung");
  add_threads(verb, command.search);
  verb->callback([&] { command.status = run_tune(command.job, command.search, options); });
}

// CLI11 lists unexpected words in reverse, and does not know that the first may be a verb.
std::string complaint(CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> before = app.remaining();
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  if (chosen.empty() || !before.empty()) {
    std::vector<std::string> verbs;
    for (const CLI::App* verb : app.get_subcommands({})) verbs.push_back(verb->get_name());
    const std::string wrong =
        before.empty() ? error.what() : shown(before.front()) + " is not a verb";
    if (const auto near = before.empty() ? std::nullopt : close_match(before.front(), verbs))
      return fmt::format("{}; did you mean {}?", wrong, verbs[*near]);
    return fmt::format("{}; use {}, or see autotune --help", wrong, one_of(verbs));
  }
  const std::string& verb = chosen.front()->get_name();
  const std::vector<std::string> extra = chosen.front()->remaining();
  if (extra.empty() || dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr)
    return fmt::format("{}; see autotune {} --help", error.what(), verb);
  std::vector<std::string> options;
  for (const CLI::Option* option : chosen.front()->get_options()) {
    if (!option->get_lnames().empty()) options.push_back("--" + option->get_lnames().front());
  }
  const std::string typed = extra.front().substr(0, extra.front().find('='));
  // --tp is nearer to a key than to --top.
  const bool is_key = typed.starts_with("--") && !section_of(plain_key(typed.substr(2))).empty();
  if (const auto near =
          typed.starts_with('-') && !is_key ? close_match(typed, options) : std::nullopt)
    return fmt::format("{} is not an option of {}; did you mean {}?", shown(typed), verb,
                       options[*near]);
  return fmt::format(
      "{} is not expected; give each key of the job as --set KEY=VALUE, or see autotune {} --help",
      shown(extra.front()), verb);
}

Status run(int argc, char** argv) {
  CLI::App app("Plans the parallel layout of a transformer, for training, RL and serving.",
               "autotune");
  app.get_formatter()->label("SUBCOMMAND", "VERB");
  app.group("Verbs");  // which each verb inherits
  app.set_version_flag("--version", "autotune " AUTOTUNE_VERSION);
  app.require_subcommand(0, 1);
  Command command;
  command.profile.argv = argv;
  add_search(app, command);
  add_estimate(app, command);
  add_sweep(app, command);
  add_ranks(app, command);
  add_export(app, command);
  add_import(app, command);
  add_price(app, command);
  add_profile(app, command);
  add_fit(app, command);
  add_calibrate(app, command);
  add_tune(app, command);
  app.footer(kFooter);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("a verb");
  } catch (const CLI::Success& request) {  // --help or --version
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(complaint(app, error));
    return Status::bad_input;
  }
  return command.status;
}

}  // namespace
}  // namespace autotune

int main(int argc, char** argv) {
  autotune::survive_failed_writes();
  try {
    return static_cast<int>(autotune::run(argc, argv));
  } catch (const autotune::Error& error) {
    const std::string config = autotune::refused_config(error);
    autotune::print_error(
        config.empty() ? error.what()
                       : fmt::format("{}; if transformers can build it, `autotune import {}` "
                                     "traces it for training",
                                     error.what(), config));
  } catch (const std::exception& error) {
    autotune::print_error(error.what());
  }
  return static_cast<int>(autotune::Status::bad_input);
}
