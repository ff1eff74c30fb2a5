#include "profiler/cuda/communicator.h"

#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>

#include "profiler/cuda/kernels.h"
#include "profiler/cuda/workload.h"
#include "profiler/ranks/rendezvous.h"

namespace autotune::cuda {
namespace {

void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  fail(action, fmt::format("{} ({}); NCCL_DEBUG=INFO shows more", ncclGetErrorString(status),
                           ncclGetLastError(nullptr)));
}

class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(const ncclUniqueId& id, int ranks, int place, Timer& timer)
      : ranks_(ranks), place_(place), timer_(timer) {
    comm_ = create<decltype(comm_)>([&](ncclComm_t* comm) {
      check(ncclCommInitRank(comm, ranks, id, place), "start an NCCL communicator");
    });
  }

  std::unique_ptr<Workload> prepare(const CollectiveTask& task) override {
    const std::vector<Tensor> tensors = tensors_of(task);
    Buffers buffers(tensors, 1, timer_.stream());
    cuda::check(fill_constant(buffers.sets()[0][0], tensors[0].elements,
                              static_cast<float>(place_ + 1), timer_.stream()),
                "fill a message");
    return std::make_unique<QueuedWorkload>(
        timer_, Queueing::aligned, std::move(buffers), [this, task](const Operands& at) {
          queue(task, static_cast<const float*>(at[0]), static_cast<float*>(at[1]));
        });
  }

 private:
  void queue(const CollectiveTask& task, const float* in, float* out) const {
    const std::size_t whole = task.bytes / sizeof(float);
    const std::size_t piece = whole / ranks_;
    ncclComm_t comm = comm_.get();
    cudaStream_t stream = timer_.stream();
    const auto swap = [&](int to, int from, std::size_t offset, std::size_t count) {
      check(ncclSend(in + offset, count, ncclFloat, to, comm, stream), "send");
      check(ncclRecv(out + offset, count, ncclFloat, from, comm, stream), "receive");
    };
    switch (task.collective) {
      case Collective::all_reduce:
        return check(ncclAllReduce(in, out, whole, ncclFloat, ncclSum, comm, stream), "all-reduce");
      case Collective::all_gather:
        return check(ncclAllGather(in, out, piece, ncclFloat, comm, stream), "all-gather");
      case Collective::reduce_scatter:
        return check(ncclReduceScatter(in, out, piece, ncclFloat, ncclSum, comm, stream),
                     "reduce-scatter");
      case Collective::broadcast:
        return check(ncclBroadcast(in, out, whole, ncclFloat, 0, comm, stream), "broadcast");
      default:  // sends and receives must be grouped, or each waits for the other
        check(ncclGroupStart(), "group sends");
        if (task.collective == Collective::send) {
          swap((place_ + 1) % ranks_, (place_ + ranks_ - 1) % ranks_, 0, whole);
        } else {
          for (int peer = 0; peer < ranks_; ++peer) swap(peer, peer, peer * piece, piece);
        }
        check(ncclGroupEnd(), "run grouped sends");
    }
  }

  int ranks_;
  int place_;
  Timer& timer_;
  Owned<ncclComm_t, ncclCommAbort> comm_;  // ncclCommDestroy can wait for a rank that has died
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(Rendezvous& world, const std::vector<int>& group,
                                           Timer& timer) {
  ncclUniqueId id{};
  std::string mine;
  if (world.rank() == group.front()) {
    check(ncclGetUniqueId(&id), "start NCCL");
    mine.assign(id.internal, sizeof id.internal);
  }
  world.gather(mine).at(group.front()).copy(id.internal, sizeof id.internal);
  const auto place = std::find(group.begin(), group.end(), world.rank()) - group.begin();
  return std::make_unique<NcclCommunicator>(id, static_cast<int>(group.size()),
                                            static_cast<int>(place), timer);
}

std::string nccl_version() {
  int code = 0;
  check(ncclGetVersion(&code), "read NCCL's version");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace autotune::cuda
