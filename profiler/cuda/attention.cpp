// The only file that includes cuDNN's frontend, which is slow to compile.

#include "profiler/cuda/attention.h"

#include <cudnn_frontend.h>

#include <map>

namespace autotune::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum Id : std::int64_t { kQ = 1, kK, kV, kO, kSums, kDo, kDq, kDk, kDv };
using Addresses = std::unordered_map<std::int64_t, void*>;

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail(action, cudnnGetErrorString(status));
}

// Any step from a graph to its plan may be the one that finds no kernel for a shape.
void require(fe::error_t status) {
  if (status.is_bad()) throw Unrunnable(Outcome::unsupported, status.get_message());
}

template <class Options>
Options masked(Options options, const AttentionShape& shape) {
  options.set_attn_scale(static_cast<float>(1 / std::sqrt(shape.qk_dim)));
  if (shape.causal) options.set_diagonal_band_right_bound(0);
  if (shape.window > 0) {
    options.set_diagonal_band_left_bound(static_cast<std::int64_t>(shape.window));
  }
  return options;
}

class Plan {
 public:
  Plan(const AttentionShape& shape, bool backward, cudnnHandle_t handle)
      : shape_(shape), handle_(handle) {
    graph_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (backward) {
      add_backward();
    } else {
      add_forward();
    }
    require(graph_.validate());
    require(graph_.build_operation_graph(handle));
    require(graph_.create_execution_plans({fe::HeurMode_t::A}));
    require(graph_.check_support(handle));
    require(graph_.build_plans(handle));
    std::int64_t bytes = 0;
    require(graph_.get_workspace_size(bytes));
    workspace_ = allocate(static_cast<double>(bytes));
  }

  void run(Addresses addresses) const {
    fe::error_t status = graph_.execute(handle_, addresses, workspace_.get());
    if (status.is_bad()) fail("run attention", status.get_message());
  }

 private:
  // cuDNN names the sides batch, head, position, dimension, whatever their order in memory.
  void lay_out(fe::graph::Tensor_attributes& tensor, Id id) const {
    const bool of_keys = id == kK || id == kV || id == kDk || id == kDv;
    const bool of_values = id == kV || id == kDv || id == kO || id == kDo;
    const auto b = static_cast<std::int64_t>(shape_.batch);
    const auto s = static_cast<std::int64_t>(shape_.seq_len);
    const auto h = static_cast<std::int64_t>(of_keys ? shape_.kv_heads : shape_.heads);
    const auto d = static_cast<std::int64_t>(of_values ? shape_.v_dim : shape_.qk_dim);
    tensor.set_uid(id);
    if (id == kSums) {
      tensor.set_dim({b, h, s, 1}).set_stride({h * s, s, 1, 1});
      tensor.set_data_type(fe::DataType_t::FLOAT);
    } else {
      tensor.set_dim({b, h, s, d}).set_stride({s * h * d, d, h * d, 1});
    }
  }

  GraphTensor input(Id id) {
    fe::graph::Tensor_attributes tensor;
    lay_out(tensor, id);
    return graph_.tensor(tensor);
  }

  void output(const GraphTensor& tensor, Id id) const { lay_out(tensor->set_output(true), id); }

  void add_forward() {
    auto options = masked(fe::graph::SDPA_attributes().set_generate_stats(true), shape_);
    const auto [o, sums] = graph_.sdpa(input(kQ), input(kK), input(kV), options);
    output(o, kO);
    output(sums, kSums);
  }

  void add_backward() {
    const auto [dq, dk, dv] =
        graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kO), input(kDo), input(kSums),
                             masked(fe::graph::SDPA_backward_attributes(), shape_));
    output(dq, kDq);
    output(dk, kDk);
    output(dv, kDv);
  }

  AttentionShape shape_;
  cudnnHandle_t handle_;
  fe::graph::Graph graph_;
  DeviceMemory workspace_;
};

Tensor softmax_sums(const AttentionShape& shape) {
  return {to_bytes(shape.batch * shape.heads * shape.seq_len), Precision::fp32, Use::written};
}

}  // namespace

Attentions::Attentions(cudaStream_t stream)
    : stream_(stream), handle_(create<decltype(handle_)>([](cudnnHandle_t* handle) {
        check(cudnnCreate(handle), "start cuDNN");
      })) {
  check(cudnnSetStream(handle_.get(), stream), "give cuDNN its stream");
}

Launcher Attentions::launcher(const AttentionTask& task, const Buffers& buffers) const {
  const auto forward = std::make_shared<Plan>(task.shape, false, handle_.get());
  if (!task.backward) {
    const std::shared_ptr<void> sums = allocate(softmax_sums(task.shape).bytes());
    return [forward, sums](const Operands& at) {
      forward->run({{kQ, at[0]}, {kK, at[1]}, {kV, at[2]}, {kO, at[3]}, {kSums, sums.get()}});
    };
  }

  const Tensor output = tensors_of(AttentionTask{task.shape}).back();
  const auto kept = std::make_shared<Buffers>(std::vector{output, softmax_sums(task.shape)},
                                              static_cast<int>(buffers.sets().size()), stream_);
  std::map<void*, Addresses> by_query;
  for (std::size_t set = 0; set < buffers.sets().size(); ++set) {
    const Operands& at = buffers.sets()[set];
    const Operands& saved = kept->sets()[set];
    Addresses addresses{{kQ, at[0]}, {kK, at[1]}, {kV, at[2]}, {kO, saved[0]}, {kSums, saved[1]}};
    forward->run(addresses);
    addresses.insert({{kDo, at[3]}, {kDq, at[4]}, {kDk, at[5]}, {kDv, at[6]}});
    by_query[at[0]] = addresses;
  }
  const auto backward = std::make_shared<Plan>(task.shape, true, handle_.get());
  return [forward, backward, kept, by_query](const Operands& at) {
    backward->run(by_query.at(at[0]));
  };
}

std::string Attentions::version() {
  const std::size_t code = cudnnGetVersion();
  return std::to_string(code / 10000) + '.' + std::to_string(code / 100 % 100) + '.' +
         std::to_string(code % 100);
}

}  // namespace autotune::cuda
