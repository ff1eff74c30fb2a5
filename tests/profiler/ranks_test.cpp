// Real processes meet in test_ranks.py.

#include <future>
#include <map>

#include "profiler/cpu/backend.h"
#include "profiler/ranks/collective_sweep.h"
#include "testing.h"

namespace autotune {
namespace {

RankPlace place_with(const std::map<std::string, std::string>& variables) {
  return place_from([&variables](const char* name) -> std::optional<std::string> {
    if (!variables.contains(name)) return std::nullopt;
    return variables.at(name);
  });
}

Peers two_nodes() {
  return {{"a", "a", "a", "a", "b", "b", "b", "b"}, {.gpus_per_node = 4, .nvlink_domain = 4}};
}

TEST_CASE("torchrun's variables win over those of the srun that started it") {
  const RankPlace place = place_with({{"RANK", "11"},
                                      {"WORLD_SIZE", "16"},
                                      {"LOCAL_RANK", "3"},
                                      {"MASTER_ADDR", "head"},
                                      {"MASTER_PORT", "6000"},
                                      {"SLURM_PROCID", "1"},
                                      {"SLURM_STEP_NUM_TASKS", "2"}});
  CHECK(std::tie(place.rank, place.ranks, place.local_rank) == std::tuple(11, 16, 3));
  CHECK(place.address == "head");
  CHECK(place.port == 6001);
}

TEST_CASE("under srun rank 0 is on the first node of the list") {
  const auto address = [](const char* nodes) {
    return place_with({{"SLURM_PROCID", "9"},
                       {"SLURM_STEP_NUM_TASKS", "16"},
                       {"SLURM_LOCALID", "1"},
                       {"SLURM_STEP_NODELIST", nodes}})
        .address;
  };
  CHECK(address("gpu-[07-09,12]-ib,login1") == "gpu-07-ib");
  CHECK(address("r[1,3]n[05-06]") == "r1n05");
  CHECK(address("node-a,node-b") == "node-a");
}

TEST_CASE("ranks that share a host meet on loopback, whatever MASTER_ADDR says") {
  std::map<std::string, std::string> torchrun{{"RANK", "1"},
                                              {"WORLD_SIZE", "8"},
                                              {"LOCAL_RANK", "1"},
                                              {"LOCAL_WORLD_SIZE", "8"},
                                              {"MASTER_ADDR", "head"}};
  CHECK(place_with(torchrun).address == "127.0.0.1");
  torchrun["LOCAL_WORLD_SIZE"] = "4";
  CHECK(place_with(torchrun).address == "head");
  CHECK(place_with(torchrun).several_hosts);
  torchrun["MASTER_ADDR"] = "0.0.0.0";
  CHECK(place_with(torchrun).address == "127.0.0.1");
}

TEST_CASE("a batch script is one rank, however many tasks it has reserved") {
  CHECK(place_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "16"}}).ranks == 1);
}

TEST_CASE("mpirun needs MASTER_ADDR only across hosts") {
  std::map<std::string, std::string> mpi{{"OMPI_COMM_WORLD_RANK", "5"},
                                         {"OMPI_COMM_WORLD_SIZE", "8"},
                                         {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "8"}};
  CHECK(place_with(mpi).address == "127.0.0.1");
  mpi["OMPI_COMM_WORLD_LOCAL_SIZE"] = "4";
  CHECK(contains(error_of([&] { place_with(mpi); }), "set MASTER_ADDR"));
  mpi["OMPI_COMM_WORLD_RANK"] = "8";
  CHECK(contains(error_of([&] { place_with(mpi); }), "OMPI_COMM_WORLD_RANK is \"8\""));
}

TEST_CASE("two nodes are timed in groups within a node, across both, and as a whole") {
  const Peers peers = two_nodes();
  CHECK(peers.partitions({}) == std::vector<Groups>{{{0, 1}, {2, 3}, {4, 5}, {6, 7}},
                                                    {{0, 2, 4, 6}, {1, 3, 5, 7}},
                                                    {{0, 1, 2, 3}, {4, 5, 6, 7}},
                                                    {{0, 4}, {1, 5}, {2, 6}, {3, 7}},
                                                    {{0, 1, 2, 3, 4, 5, 6, 7}}});
  CHECK(peers.place({0, 2, 4, 6}) == Placement{4, 2});
  CHECK(peers.place({1, 5}) == Placement{2, 1});
}

TEST_CASE("a GPU or link far slower than its peers is named, and a small difference is not") {
  const Peers peers = two_nodes();
  const auto gpus = peers.slow_gpus({1, 1.08, 0.97, 1, 1, 1.5, 1, 1});
  REQUIRE(gpus.size() == 1);
  CHECK(contains(gpus[0], "rank 5 on b takes 1.50 times"));

  const auto links = peers.slow_links({{0, 4}, {1, 5}, {2, 6}, {3, 7}}, {1, 1.2, 1, 1, 1, 1, 3, 1});
  REQUIRE(links.size() == 1);
  CHECK(contains(links[0], "ranks 2, 6 on a, b"));
  // A group that crosses the network is no peer of those that do not.
  CHECK(peers.slow_links({{0, 1}, {3, 4}, {5, 6}}, {1, 1, 1, 9, 9, 1, 1, 1}).empty());
}

// A rank alone, whose collectives first wait for `gate`.
struct Stuck : Communicator {
  std::unique_ptr<Workload> prepare(const CollectiveTask& task) override {
    gate.wait();
    return real->prepare(task);
  }
  std::unique_ptr<Communicator> real;
  std::future<void> gate;
};

TEST_CASE("a collective that never ends raises the alarm") {
  const auto backend = cpu::open_backend(kGiB);
  Rendezvous world({}, 0.01);
  std::promise<void> released;
  std::string alarm;
  Stuck stuck;
  stuck.real = backend->connect(world, {0});
  stuck.gate = released.get_future();
  const Team team{*backend, world, [&](const std::string& message) {
                    alarm = message;
                    released.set_value();
                  }};
  CHECK(team.verify(stuck, Collective::all_gather, {0}));
  CHECK(contains(alarm, "in all-gather"));
}

// Its library takes 500 bytes once, and each communicator 70.
struct CountingBackend : Backend {
  DeviceReport report() override { return {.used_bytes = used}; }
  [[nodiscard]] Pace pace() const override { return {.largest_message = 1 << 16}; }
  std::unique_ptr<Workload> prepare(const Task& task) override { return cpu->prepare(task); }
  std::unique_ptr<Communicator> connect(Rendezvous& world, const std::vector<int>& group) override {
    used += used == 0 ? 570 : 70;
    return cpu->connect(world, group);
  }
  std::unique_ptr<Backend> cpu = cpu::open_backend(kGiB);
  Bytes used = 0;
};

TEST_CASE("what the library takes once is no part of a communicator's memory") {
  CountingBackend backend;
  Rendezvous world({}, 3600);
  HardwareRun run;
  REQUIRE(sweep_collectives(
      {backend, world, {}, [] { return false; }}, {{"a"}, {.gpus_per_node = 1, .nvlink_domain = 1}},
      {{{0}}, {{0}}}, [](const auto&...) {}, run));
  CHECK(run.communicator_bytes == 70);
}

TEST_CASE("a sum to which one rank has not added is found wrong") {
  const auto backend = cpu::open_backend(kGiB);
  Rendezvous world({}, 3600);
  const Team team{*backend, world, {}};
  CHECK_FALSE(team.verify(*backend->connect(world, {0}), Collective::all_reduce, {0, 1}));
}

}  // namespace
}  // namespace autotune
