import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The stretch of a run that is measured, after a lead-in in which this JVM warms up.
 *
 * <p>Every benchmark's arguments begin with BOOTSTRAP LEAD_IN_SECONDS SECONDS. It prints "begin"
 * and "end" at the window's edges, where the harness reads the brokers' CPU time.
 */
final class Window {
  private final long leadIn;
  private final long length;
  private final AtomicLong counted = new AtomicLong();

  /** Unknown until the first piece of work is done, however long the clients take to connect. */
  private final CompletableFuture<Long> begin = new CompletableFuture<>();

  private Window(long leadInSeconds, long seconds) {
    leadIn = TimeUnit.SECONDS.toNanos(leadInSeconds);
    length = TimeUnit.SECONDS.toNanos(seconds);
  }

  static Window of(String[] args) {
    Clients.exitOnAnyFailure();
    return new Window(Long.parseLong(args[1]), Long.parseLong(args[2]));
  }

  boolean contains(long nanoTime) {
    return begin.isDone() && nanoTime - begin.join() >= 0 && nanoTime - begin.join() < length;
  }

  boolean isOver() {
    return begin.isDone() && System.nanoTime() - begin.join() >= length;
  }

  /** Notes one piece of work, which counts if the window is open. */
  void count() {
    long now = System.nanoTime();
    if (!begin.isDone()) {
      begin.complete(now + leadIn);
    } else if (contains(now)) {
      counted.incrementAndGet();
    }
  }

  /** What was counted, a second. */
  double rate() {
    return counted.get() * 1e9 / length;
  }

  /** Runs each task on a thread of its own, and waits for all. */
  void run(List<Runnable> tasks) throws InterruptedException {
    var threads = tasks.stream().map(Thread::new).toList();
    threads.forEach(Thread::start);
    TimeUnit.NANOSECONDS.sleep(begin.join() - System.nanoTime());
    System.out.println("begin");
    TimeUnit.NANOSECONDS.sleep(begin.join() + length - System.nanoTime());
    System.out.println("end");
    for (var thread : threads) {
      thread.join();
    }
  }

  /** The time in milliseconds that {@code percent} of these, in nanoseconds, are within. */
  static double percentile(List<Long> times, int percent) {
    if (times.isEmpty()) {
      throw new IllegalStateException("nothing was timed: give it longer, or an idle machine");
    }
    return times.stream().sorted().toList().get(times.size() * percent / 100) / 1e6;
  }
}
