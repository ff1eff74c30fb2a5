#pragma once

// TCP connections that carry whole messages, and never wait past a deadline.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace autotune {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_after(double seconds);

class Socket {
 public:
  static constexpr std::uint32_t kLongestMessage = 1U << 28U;

  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  // On the one interface that has this address.
  static Socket listen(const std::string& address, int port, bool for_other_hosts);
  // Tries again until someone listens.
  static Socket connect(const std::string& address, int port, Deadline deadline);
  [[nodiscard]] Socket accept(Deadline deadline) const;

  // False for a connection that was not made in time.
  explicit operator bool() const { return descriptor_ >= 0; }

  // Both fail if the other end has gone, or at the deadline.
  bool send(std::string_view message, Deadline deadline) const;
  [[nodiscard]] std::optional<std::string> receive(Deadline deadline,
                                                   std::uint32_t longest = kLongestMessage) const;

 private:
  [[nodiscard]] bool ready(short event, Deadline deadline) const;
  bool receive_exactly(char* bytes, std::size_t count, Deadline deadline) const;

  int descriptor_;
};

}  // namespace autotune
