#include "transports/shared/messages/inbox.hpp"

#include "tests/model/support.hpp"

namespace model {
namespace {

/// Thread 0 reads what the others send. Each sends enough to go round the ring by itself.
class Inbox : public Scenario {
 public:
  enum class Twist { none, stopped_sender, weak_stamps, weak_count_of_read };

  Inbox(int ranks, Twist twist)
      : control_(make_control(ranks)),
        twist_(twist),
        has_ended_(reinterpret_cast<std::atomic<std::uint32_t>*>(allocate(4 * ranks))),
        senders_(ranks) {
    if (twist == Twist::weak_count_of_read) weaken_stores(&control_.rank(0).tickets_read);
    for (std::size_t cell = 0; cell < inbox_cells && twist == Twist::weak_stamps; ++cell)
      weaken_stores(&control_.cell(0, cell).stamp);
  }

  void run(int thread) override { thread == 0 ? read_all() : send_all(thread); }

 private:
  static constexpr int messages_each = inbox_cells + 2;
  using Payload = std::array<std::uint64_t, 3>;

  struct Sender {
    int received = 0;
    std::uint64_t last_ticket = UINT64_MAX;  // as the reader notes it, once the sender has ended
  };

  static Payload payload_of(int sender, int number) {
    const std::uint64_t word = 100 * sender + number;
    return {word, ~word, 3 * word};
  }
  static std::size_t bytes_of(int number) { return number % 4 * sizeof(std::uint64_t); }

  [[nodiscard]] bool has_all_from(int first) const {
    return std::all_of(senders_.begin() + first, senders_.end(),
                       [](const Sender& sender) { return sender.received == messages_each; });
  }

  void send_all(int rank) {
    InboxWriter writer(control_, rank);
    const int stops_in = twist_ == Twist::stopped_sender && rank == 1 ? choose(messages_each) : -1;
    for (int number = 0; number < messages_each; ++number) {
      if (number == stops_in) {
        before_next_write([this] {
          while (!has_all_from(2)) pause();
        });
      }
      const Payload payload = payload_of(rank, number);
      const stretto_envelope envelope{{static_cast<std::uint64_t>(number)}};
      while (!writer.try_send(0, envelope, payload.data(), bytes_of(number), false)) pause();
    }
    has_ended_[rank].store(1, std::memory_order_release);
  }

  void read_all() {
    InboxReader reader(control_, 0);
    const int patience = 1 + choose(6);
    while (!has_all_from(1)) {
      if (const Cell* cell = reader.peek()) {
        take(*cell);
        reader.pop(cell);
      } else if (choose(patience) == 0) {
        reader.set_aside_unfinished();
      }
      check_for_end_of(1 + choose(control_.size() - 1), reader);
    }
    require(reader.peek() == nullptr, "no message comes twice");
  }

  void take(const Cell& cell) {
    const Label label = cell.label;
    const int number = senders_.at(label.sender).received++;
    require(label.envelope.words[0] == static_cast<std::uint64_t>(number),
            "a sender's messages come in order");
    require(label.bytes == bytes_of(number), "a message keeps its length");
    Payload payload = payload_of(label.sender, number);
    std::memcpy(payload.data(), cell.payload.data(), label.bytes);
    require(payload == payload_of(label.sender, number), "a message keeps its payload");
  }

  /// As an endpoint does before it reports a peer lost.
  void check_for_end_of(int rank, const InboxReader& reader) {
    Sender& sender = senders_[rank];
    if (sender.last_ticket == UINT64_MAX && has_ended_[rank].load(std::memory_order_acquire) != 0)
      sender.last_ticket = reader.tickets_taken();
    require(!reader.has_read_below(sender.last_ticket) || sender.received == messages_each,
            "all that a peer sent is read before its loss is reported");
  }

  Control control_;
  Twist twist_;
  std::atomic<std::uint32_t>* has_ended_;
  std::vector<Sender> senders_;  // by rank
};

std::string inbox_fault(int ranks, Inbox::Twist twist) {
  return find_fault_in<Inbox>({ranks, 2000}, ranks, twist);
}

TEST(InboxModel, DeliversEachSendersMessagesInOrder) {
  for (const int ranks : {2, 3, 4}) EXPECT_TRUE(is_none(inbox_fault(ranks, Inbox::Twist::none)));
}

TEST(InboxModel, ReadsPastASenderStoppedBetweenTicketAndStamp) {
  for (const int ranks : {3, 4})
    EXPECT_TRUE(is_none(inbox_fault(ranks, Inbox::Twist::stopped_sender)));
}

TEST(InboxModel, CatchesAPlantedWeakOrdering) {
  EXPECT_TRUE(is_a("DATA RACE", inbox_fault(3, Inbox::Twist::weak_stamps)));
  EXPECT_TRUE(is_a("DATA RACE", inbox_fault(3, Inbox::Twist::weak_count_of_read)));
}

}  // namespace
}  // namespace model
