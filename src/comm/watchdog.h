#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <string>
#include <thread>
#include <utility>

#include "core/parallel.h"
#include "hopstore/transport.h"

namespace hopstore::comm {

/// Prints `text` and ends the process, unless it is destroyed within `patience`. It is for calls of
/// an engine that nothing else can end, under a launcher that then ends the job.
class Watchdog {
 public:
  Watchdog(Seconds patience, std::string text)
      : thread_(start_thread("hopstore-watch", [patience, text = std::move(text),
                                                done = done_.get_future().share()] {
          if (done.wait_for(std::min(patience, Seconds(1e8))) == std::future_status::ready) return;
          std::fprintf(stderr, "%s\n", text.c_str());
          _exit(1);
        })) {}
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  ~Watchdog() {
    done_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> done_;
  std::thread thread_;
};

}  // namespace hopstore::comm
