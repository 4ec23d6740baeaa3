// Ranks that are threads, on hosts that are names, so that the sanitizers see all of them.
#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <tuple>

#include "hopstore/hopstore.h"

namespace hopstore::test {

struct Mailboxes {
  using Route = std::tuple<int, int, int>;  // Channel, sender and receiver.

  std::vector<int> hosts;
  /// May change a message on its way.
  std::function<void(int sender, std::string& bytes)> tamper = nullptr;
  std::mutex mutex = {};
  std::condition_variable changed = {};
  std::map<Route, std::deque<std::string>> messages = {};
  std::set<std::pair<int, int>> closed = {};
};

class MailTransport : public Transport {
 public:
  MailTransport(std::shared_ptr<Mailboxes> mail, std::vector<int> members, int self, int channel)
      : mail_(std::move(mail)), members_(std::move(members)), self_(self), channel_(channel) {}

  [[nodiscard]] int rank() const override {
    return static_cast<int>(std::ranges::find(members_, self_) - members_.begin());
  }
  [[nodiscard]] int size() const override { return static_cast<int>(members_.size()); }
  [[nodiscard]] std::string engine() const override { return "mail"; }
  [[nodiscard]] std::string host() const override { return std::to_string(mail_->hosts[self_]); }
  [[nodiscard]] bool is_thread_safe() const override { return true; }

  void exchange(std::string_view /*op*/, std::span<const Array> sends,
                std::span<const Array> receives, Seconds timeout) override {
    std::unique_lock lock(mail_->mutex);
    for (int rank = 0; rank < size(); ++rank) {
      if (sends[rank].data == nullptr) continue;
      std::string bytes(reinterpret_cast<const char*>(sends[rank].data), sends[rank].nbytes());
      if (mail_->tamper) mail_->tamper(self_, bytes);
      mail_->messages[{channel_, self_, members_[rank]}].push_back(std::move(bytes));
    }
    mail_->changed.notify_all();
    for (int rank = 0; rank < size(); ++rank) {
      if (receives[rank].data == nullptr) continue;
      std::deque<std::string>& box = mail_->messages[{channel_, members_[rank], self_}];
      mail_->changed.wait_for(lock, timeout, [&] {
        return !box.empty() || mail_->closed.contains({channel_, members_[rank]});
      });
      if (box.empty() || std::ssize(box.front()) != receives[rank].nbytes())
        throw CommError("No such message came from rank " + std::to_string(rank) + ".");
      std::memcpy(receives[rank].data, box.front().data(), box.front().size());
      box.pop_front();
    }
  }

  [[nodiscard]] std::shared_ptr<Transport> split(std::string_view /*op*/,
                                                 const std::vector<int>& members, int channel,
                                                 Seconds /*timeout*/) override {
    std::vector<int> chosen(members.size());
    std::ranges::transform(members, chosen.begin(), [&](int rank) { return members_[rank]; });
    return std::make_shared<MailTransport>(mail_, chosen, self_, channel);
  }

  void close(std::string_view /*failure*/) noexcept override {  // NOLINT(*-exception-escape)
    const std::scoped_lock lock(mail_->mutex);
    mail_->closed.emplace(channel_, self_);
    mail_->changed.notify_all();
  }

 private:
  std::shared_ptr<Mailboxes> mail_;
  std::vector<int> members_;
  int self_;
  int channel_;
};

/// Runs `work` on a rank for each of the mailboxes' hosts, and waits for their epochs.
inline void on_mailboxes(const std::shared_ptr<Mailboxes>& mail,
                         const std::function<void(const Communicator&)>& work) {
  std::vector<int> all(mail->hosts.size());
  for (int rank = 0; int& member : all) member = rank++;
  {
    std::vector<std::jthread> ranks(all.size());
    for (const int rank : all) {
      ranks[rank] = std::jthread([&, rank] {
        work(Communicator::over(std::make_shared<MailTransport>(mail, all, rank, 0), Seconds(60)));
      });
    }
  }
  finish_epochs();
}

inline void on_hosts(const std::vector<int>& hosts,
                     const std::function<void(const Communicator&)>& work) {
  const auto mail = std::make_shared<Mailboxes>();
  mail->hosts = hosts;
  on_mailboxes(mail, work);
}

}  // namespace hopstore::test
