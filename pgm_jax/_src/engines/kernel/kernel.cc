// The two ways in: a handler that XLA calls from compiled code, and a function for NumPy arrays.
#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "chain.h"
#include "contraction.h"
#include "tables.h"
#include "xla/ffi/api/ffi.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

namespace ffi = xla::ffi;

// The first is a task of its own, and the second is added to a task for a chain.
constexpr int32_t NORMALIZE = 7, OF_CHAIN = 8;

std::unique_ptr<pgm::Job> job_for(int32_t task, pgm::Span<pgm::Buffer> buffers, int threads) {
  if (task == NORMALIZE) return std::make_unique<pgm::Normalizing>(buffers);
  if (task >= OF_CHAIN)
    return std::make_unique<pgm::Chains>(pgm::Task(task - OF_CHAIN), buffers, threads);
  return std::make_unique<pgm::Contraction>(pgm::Task(task), buffers, threads);
}

// A job, and what its workers have to tell whoever waits for it.
struct Running {
  Running(int32_t task, pgm::Span<pgm::Buffer> buffers, int threads)
      : job(job_for(task, buffers, threads)), left(job->workers) {}

  // True for the last worker to end, after which the results or the error are complete.
  bool work(int worker) {
    try {
      job->work(worker);
    } catch (const std::exception& failure) {
      std::lock_guard<std::mutex> guard(lock);
      error = failure.what();
    }
    if (--left) return false;
    if (error.empty()) job->finish();
    return true;
  }

  std::unique_ptr<pgm::Job> job;
  std::atomic<int> left;
  std::mutex lock;
  std::string error;
};

ffi::Future run_for_xla(ffi::ThreadPool pool, ffi::RemainingArgs arguments,
                        ffi::RemainingRets results, int32_t task) {
  std::vector<pgm::Buffer> buffers;
  buffers.reserve(arguments.size() + results.size());
  auto add = [&](const ffi::AnyBuffer& array) {
    buffers.push_back({array.untyped_data(), int64_t(array.element_count()),
                       int64_t(ffi::ByteWidth(array.element_type()))});
  };
  for (size_t i = 0; i < arguments.size(); i++) add(*arguments.get<ffi::AnyBuffer>(i));
  for (size_t i = 0; i < results.size(); i++) add(**results.get<ffi::AnyBuffer>(i));
  auto promise = std::make_shared<ffi::Promise>();
  ffi::Future future(*promise);
  std::shared_ptr<Running> running;
  try {
    running = std::make_shared<Running>(
        task, pgm::Span<pgm::Buffer>{buffers.data(), int64_t(buffers.size())}, pool.num_threads());
  } catch (const std::exception& failure) {
    promise->SetError(ffi::Error::InvalidArgument(failure.what()));
    return future;
  }
  // Nothing waits here: this may itself be one of the pool's threads.
  auto work = [running, promise](int worker) {
    if (!running->work(worker)) return;
    if (running->error.empty())
      promise->SetAvailable();
    else
      promise->SetError(ffi::Error::Internal(running->error));
  };
  for (int worker = 1; worker < running->job->workers; worker++)
    pool.Schedule([=] { work(worker); });
  work(0);
  return future;
}

}  // namespace

EXPORT XLA_FFI_Error* pgm_for_xla(XLA_FFI_CallFrame* frame) {
  static auto* handler = ffi::Ffi::Bind()
                             .Ctx<ffi::ThreadPool>()
                             .RemainingArgs()
                             .RemainingRets()
                             .Attr<int32_t>("task")
                             .To(run_for_xla)
                             .release();
  return handler->Call(frame);
}

// Returns null, or a message that lasts until this thread's next call.
EXPORT const char* pgm_run(int32_t task, const pgm::Buffer* buffers, int32_t count,
                           int32_t threads) {
  thread_local std::string error;
  try {
    Running running(task, {buffers, count}, threads);
    std::vector<std::thread> others;
    others.reserve(running.job->workers);
    for (int worker = 1; worker < running.job->workers; worker++) {
      try {
        others.emplace_back([&running, worker] { running.work(worker); });
      } catch (const std::system_error&) {
        running.work(worker);  // The process may start no more threads.
      }
    }
    running.work(0);
    for (std::thread& thread : others) thread.join();
    error = running.error;
  } catch (const std::exception& failure) {
    error = failure.what();
  }
  return error.empty() ? nullptr : error.c_str();
}

// 0 for the portable build, 1 if the processor can run that for AVX2, and 2 for AVX-512.
EXPORT int32_t pgm_best_build() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) return 2;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 1;
#endif
  return 0;
}
