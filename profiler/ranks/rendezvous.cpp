#include "profiler/ranks/rendezvous.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "autotune/error.h"

namespace autotune {
namespace {

// Rank 0's answers start with one of these.
constexpr char kGood = '+';
constexpr char kBad = '-';

constexpr std::string_view kGreeting = "autotune-2";
constexpr double kGreetingS = 2;  // for a connection to show that it is a rank's
constexpr std::uint32_t kLongestGreeting = 256;
constexpr std::size_t kRanksNamed = 16;
constexpr std::string_view kOtherJob =
    "if two jobs share the port, set AUTOTUNE_PORT for one; if they are one, give all ranks the "
    "same job, options and AUTOTUNE_RUN_ID";

std::size_t mark_of(const RankPlace& place) { return std::hash<std::string>{}(place.run); }

std::string named(std::vector<int> ranks) {
  const std::size_t count = ranks.size();
  ranks.resize(std::min(count, kRanksNamed));
  return fmt::format("rank{} {}{}", count > 1 ? "s" : "", fmt::join(ranks, ", "),
                     count > ranks.size() ? fmt::format(" and {} more", count - ranks.size()) : "");
}

std::string pack(const std::vector<std::string>& messages) {
  std::string packed;
  for (const std::string& message : messages) {
    packed.append(std::to_string(message.size())).append(":").append(message);
  }
  return packed;
}

std::vector<std::string> unpack(const std::string& packed) {
  std::vector<std::string> messages;
  for (std::size_t at = 0; at < packed.size(); at += messages.back().size()) {
    const std::size_t colon = packed.find(':', at);
    messages.push_back(packed.substr(colon + 1, std::stoul(packed.substr(at, colon - at))));
    at = colon + 1;
  }
  return messages;
}

}  // namespace

Rendezvous::Rendezvous(const RankPlace& place, double timeout_s)
    : rank_(place.rank), ranks_(place.ranks), timeout_s_(timeout_s), peers_(place.ranks) {
  if (ranks_ == 1) return;
  if (rank_ == 0) {
    admit_ranks(place);
  } else {
    join(place);
  }
  gather(std::string());
}

void Rendezvous::admit_ranks(const RankPlace& place) {
  const Socket listener = Socket::listen(place.address, place.port, place.several_hosts);
  const Deadline deadline = deadline_after(timeout_s_);
  bool turned_away = false;
  for (int waiting = ranks_ - 1; waiting > 0;) {
    Socket peer = listener.accept(deadline);
    if (!peer) break;
    std::istringstream hello(
        peer.receive(deadline_after(kGreetingS), kLongestGreeting).value_or(""));
    std::string greeting;
    std::size_t mark = 0;
    int rank = 0;
    int ranks = 0;
    if (!(hello >> greeting >> mark >> rank >> ranks) || greeting != kGreeting) continue;
    if (mark != mark_of(place)) {
      peer.send(fmt::format("{}the rank 0 at {}:{} belongs to another job; {}", kBad, place.address,
                            place.port, kOtherJob),
                deadline_after(kGreetingS));
      turned_away = true;
      continue;
    }
    if (ranks != ranks_ || rank < 1 || rank >= ranks_ || peers_[rank]) {
      peers_.push_back(std::move(peer));
      fail_all(
          fmt::format("an unexpected rank {} of {} joined these {} ranks; if two jobs share "
                      "port {}, set AUTOTUNE_PORT for one",
                      rank, ranks, ranks_, place.port));
    }
    peers_[rank] = std::move(peer);
    --waiting;
  }

  std::vector<int> missing;
  for (int rank = 1; rank < ranks_; ++rank) {
    if (!peers_[rank]) missing.push_back(rank);
  }
  if (missing.empty()) return;
  fail_all(
      fmt::format("{} of {} did not reach {}:{} within {} s; check that every rank started and "
                  "that the port is open, or raise --timeout{}{}",
                  named(missing), ranks_, place.address, place.port, timeout_s_,
                  turned_away ? ". A rank of another job was turned away: " : "",
                  turned_away ? kOtherJob : ""));
}

void Rendezvous::join(const RankPlace& place) {
  const Deadline deadline = deadline_after(timeout_s_);
  peers_[0] = Socket::connect(place.address, place.port, deadline);
  if (peers_[0] &&
      peers_[0].send(fmt::format("{} {} {} {}", kGreeting, mark_of(place), rank_, ranks_),
                     deadline)) {
    return;
  }
  throw Error("", fmt::format("rank 0 did not answer at {}:{} within {} s; check that it started "
                              "and that MASTER_ADDR is its host, or raise --timeout",
                              place.address, place.port, timeout_s_));
}

// It waits longer than rank 0 does, to hear from it who is at fault.
std::string Rendezvous::await_answer() const {
  const auto answer = peers_[0].receive(deadline_after(2 * timeout_s_ + kGreetingS));
  if (!answer || answer->empty()) throw Error("", "rank 0 has ended or hangs; see its output");
  if (answer->front() != kGood) throw Error("", answer->substr(1));
  return answer->substr(1);
}

void Rendezvous::fail_all(const std::string& message) const {
  for (const Socket& peer : peers_) {
    if (peer) peer.send(kBad + message, deadline_after(kGreetingS));
  }
  throw Error("", message);
}

std::vector<std::string> Rendezvous::gather(const std::string& mine) {
  const Deadline deadline = deadline_after(timeout_s_);
  if (rank_ != 0) {
    peers_[0].send(mine, deadline);  // if this fails, the answer says why
    return unpack(await_answer());
  }

  std::vector<std::string> all{mine};
  std::vector<int> lost;
  for (int rank = 1; rank < ranks_; ++rank) {
    std::optional<std::string> message = peers_[rank].receive(deadline);
    if (!message) lost.push_back(rank);
    all.push_back(std::move(message).value_or(""));
  }
  if (!lost.empty()) {
    fail_all(fmt::format("{} ended, or gave no sign for {} s; see the output there", named(lost),
                         timeout_s_));
  }
  const std::string answer = kGood + pack(all);
  for (int rank = 1; rank < ranks_; ++rank) peers_[rank].send(answer, deadline_after(timeout_s_));
  return all;
}

std::vector<double> Rendezvous::gather(double mine) {
  std::vector<double> all;
  for (const std::string& text : gather(fmt::format("{}", mine))) all.push_back(std::stod(text));
  return all;
}

}  // namespace autotune
