#pragma once

#include <fmt/format.h>

#include <string>

namespace autotune {

// What all_reduce_perf prints for links with a latency of 30 us and so much bus bandwidth.
inline std::string all_reduce_log(int hosts, int per_host, double bus_gb_s,
                                  long largest = 1L << 32) {
  const int ranks = hosts * per_host;
  std::string text = "# nThread 1 nGpus 1\n#\n# Using devices\n";
  for (int rank = 0; rank < ranks; ++rank) {
    text +=
        fmt::format("#  Rank {:2} Group  0 Pid 7 on n{} device  {} [0x1b] NVIDIA H100 80GB HBM3\n",
                    rank, rank / per_host, rank % per_host);
  }
  text += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
  const double factor = 2.0 * (ranks - 1) / ranks;
  for (long bytes = 1 << 16; bytes <= largest; bytes *= 4) {
    const double size = static_cast<double>(bytes);
    const double us = 30 + size * factor / bus_gb_s / 1e3;
    text += fmt::format(
        "{0:12} {1:12} float sum -1 {2:.2f} {3:.2f} {4:.2f} 0 {2:.2f} {3:.2f} {4:.2f} 0\n", bytes,
        bytes / 4, us, size / us / 1e3, factor * size / us / 1e3);
  }
  return text + "# Avg bus bandwidth    : 1\n";
}

}  // namespace autotune
