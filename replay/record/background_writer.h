// Runs jobs in order on one thread of its own, so that the disk does not hold up training.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace trainback {

// Once a job throws, the later ones are dropped, and every call throws that error.
class BackgroundWriter {
 public:
  BackgroundWriter();
  ~BackgroundWriter();  // Finishes the queue.

  void submit(std::function<void()> job);
  void wait();  // Until the queue is empty.
  bool idle();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;  // The front one is running.
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace trainback
