#include "profiler/cpu/communicator.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "profiler/measure/tensors.h"
#include "profiler/ranks/rendezvous.h"

namespace autotune::cpu {
namespace {

class Exchanger : public Workload {
 public:
  Exchanger(Rendezvous& world, std::vector<int> group, const CollectiveTask& task)
      : world_(world),
        group_(std::move(group)),
        place_(std::find(group_.begin(), group_.end(), world.rank()) - group_.begin()),
        collective_(task.collective),
        sent_(tensors_of(task)[0].elements, static_cast<float>(place_ + 1)),
        received_(tensors_of(task)[1].elements, std::numeric_limits<float>::quiet_NaN()) {}

  Seconds time(int calls) override {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) exchange();
    return std::chrono::duration<Seconds>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<float> read(std::size_t tensor) override { return tensor == 0 ? sent_ : received_; }

 private:
  void exchange() {
    const std::vector<std::string> all = world_.gather(
        std::string(reinterpret_cast<const char*>(sent_.data()), sent_.size() * sizeof(float)));
    std::fill(received_.begin(), received_.end(), 0.0F);
    std::vector<float> theirs(sent_.size());
    for (std::size_t peer = 0; peer < group_.size(); ++peer) {
      std::memcpy(theirs.data(), all[group_[peer]].data(), theirs.size() * sizeof(float));
      take_from(peer, theirs);
    }
  }

  void take_from(std::size_t peer, const std::vector<float>& theirs) {
    const std::size_t whole = std::max(sent_.size(), received_.size());
    const std::size_t piece = whole / group_.size();
    const auto add = [&](std::size_t from, std::size_t to, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) received_[to + i] += theirs[from + i];
    };
    switch (collective_) {
      case Collective::all_gather:
        return add(0, peer * piece, piece);
      case Collective::reduce_scatter:
        return add(place_ * piece, 0, piece);
      case Collective::all_to_all:
        return add(place_ * piece, peer * piece, piece);
      case Collective::send:
        return add(0, 0, (peer + 1) % group_.size() == place_ ? whole : 0);
      case Collective::broadcast:
        return add(0, 0, peer == 0 ? whole : 0);
      default:
        return add(0, 0, whole);
    }
  }

  Rendezvous& world_;
  std::vector<int> group_;
  std::size_t place_;
  Collective collective_;
  std::vector<float> sent_;
  std::vector<float> received_;
};

class SocketCommunicator : public Communicator {
 public:
  SocketCommunicator(Rendezvous& world, std::vector<int> group)
      : world_(world), group_(std::move(group)) {}

  std::unique_ptr<Workload> prepare(const CollectiveTask& task) override {
    return std::make_unique<Exchanger>(world_, group_, task);
  }

 private:
  Rendezvous& world_;
  std::vector<int> group_;
};

}  // namespace

std::unique_ptr<Communicator> connect_through(Rendezvous& world, const std::vector<int>& group) {
  return std::make_unique<SocketCommunicator>(world, group);
}

}  // namespace autotune::cpu
