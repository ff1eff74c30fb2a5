#include "profiler/ranks/socket.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <system_error>
#include <thread>

#include "autotune/error.h"

namespace autotune {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kRetry = std::chrono::milliseconds(50);

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error("", fmt::format("cannot find rank 0's host {:?}: {}; correct MASTER_ADDR", host,
                                gai_strerror(status)));
  }
  return {found, freeaddrinfo};
}

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

// Other hosts reach neither loopback nor an address that holds on one link alone.
bool is_reachable(const addrinfo& address) {
  std::array<char, NI_MAXHOST> digits{};
  getnameinfo(address.ai_addr, address.ai_addrlen, digits.data(), digits.size(), nullptr, 0,
              NI_NUMERICHOST);
  const std::string_view host = digits.data();
  return !is_loopback(host) && !host.starts_with("fe80:");
}

// With one option turned on.
int unblocked(int descriptor, int level, int option) {
  const int on = 1;
  fcntl(descriptor, F_SETFL, O_NONBLOCK);
  setsockopt(descriptor, level, option, &on, sizeof on);
  return descriptor;
}

bool may_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Deadline deadline_after(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

// A host's own name often resolves to loopback on that host alone.
Socket Socket::listen(const std::string& address, int port, bool for_other_hosts) {
  const Addresses local = resolve(address, port);
  for (const addrinfo* each = local.get(); each != nullptr; each = each->ai_next) {
    if (for_other_hosts && !is_loopback(address) && !is_reachable(*each)) continue;
    const int descriptor = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) continue;
    Socket listener(unblocked(descriptor, SOL_SOCKET, SO_REUSEADDR));
    if (bind(descriptor, each->ai_addr, each->ai_addrlen) == 0 &&
        ::listen(descriptor, SOMAXCONN) == 0) {
      return listener;
    }
    if (errno == EADDRNOTAVAIL) continue;
    throw Error("",
                fmt::format("rank 0 cannot listen on port {}: {}; set AUTOTUNE_PORT to a free one",
                            port, std::generic_category().message(errno)));
  }
  throw Error("", fmt::format("on rank 0's host, {:?} is no interface that the other ranks can "
                              "reach; set MASTER_ADDR to one of its IP addresses, which "
                              "`hostname -I` lists",
                              address));
}

Socket Socket::connect(const std::string& address, int port, Deadline deadline) {
  const Addresses remote = resolve(address, port);
  while (Clock::now() < deadline) {
    for (const addrinfo* each = remote.get(); each != nullptr; each = each->ai_next) {
      const int descriptor = socket(each->ai_family, SOCK_STREAM, 0);
      Socket attempt(unblocked(descriptor, IPPROTO_TCP, TCP_NODELAY));
      if (::connect(descriptor, each->ai_addr, each->ai_addrlen) != 0 && errno != EINPROGRESS) {
        continue;
      }
      int error = 0;
      socklen_t size = sizeof error;
      if (attempt.ready(POLLOUT, deadline) &&
          getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == 0) {
        return attempt;
      }
    }
    std::this_thread::sleep_for(kRetry);
  }
  return Socket();
}

Socket Socket::accept(Deadline deadline) const {
  while (ready(POLLIN, deadline)) {
    const int descriptor = ::accept(descriptor_, nullptr, nullptr);
    if (descriptor >= 0) return Socket(unblocked(descriptor, IPPROTO_TCP, TCP_NODELAY));
    if (errno == EMFILE) throw Error("", "rank 0 has too many open files; raise ulimit -n");
  }
  return Socket();
}

bool Socket::ready(short event, Deadline deadline) const {
  pollfd watched{.fd = descriptor_, .events = event};
  int count = 0;
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    count = poll(&watched, 1, static_cast<int>(std::max<std::int64_t>(left.count(), 0)));
  } while (count < 0 && errno == EINTR);
  return count > 0;
}

bool Socket::send(std::string_view message, Deadline deadline) const {
  const std::uint32_t size = htonl(static_cast<std::uint32_t>(message.size()));
  const std::string framed =
      std::string(reinterpret_cast<const char*>(&size), sizeof size).append(message);
  for (std::string_view left = framed; !left.empty();) {
    if (!ready(POLLOUT, deadline)) return false;
    const ssize_t sent = ::send(descriptor_, left.data(), left.size(), MSG_NOSIGNAL);
    if (sent < 0 && !may_retry()) return false;
    left.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

bool Socket::receive_exactly(char* bytes, std::size_t count, Deadline deadline) const {
  for (std::size_t done = 0; done < count;) {
    if (!ready(POLLIN, deadline)) return false;
    const ssize_t got = recv(descriptor_, bytes + done, count - done, 0);
    if (got == 0 || (got < 0 && !may_retry())) return false;
    done += std::max<ssize_t>(got, 0);
  }
  return true;
}

std::optional<std::string> Socket::receive(Deadline deadline, std::uint32_t longest) const {
  std::uint32_t size = 0;
  if (!receive_exactly(reinterpret_cast<char*>(&size), sizeof size, deadline) ||
      ntohl(size) > longest) {
    return std::nullopt;
  }
  std::string message(ntohl(size), '\0');
  if (!receive_exactly(message.data(), message.size(), deadline)) return std::nullopt;
  return message;
}

}  // namespace autotune
