import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The stretch of a run that is measured, after a lead-in in which this JVM warms up.
 *
 * <p>Every benchmark's arguments begin with BOOTSTRAP LEAD_IN_SECONDS SECONDS. It prints "begin"
 * and "end" at the window's edges, where the harness reads the brokers' CPU time.
 */
final class Window {
  private final long begin;
  private final long end;
  private final AtomicLong counted = new AtomicLong();

  private Window(long leadInSeconds, long seconds) {
    begin = System.nanoTime() + TimeUnit.SECONDS.toNanos(leadInSeconds);
    end = begin + TimeUnit.SECONDS.toNanos(seconds);
  }

  static Window of(String[] args) {
    Clients.exitOnAnyFailure();
    return new Window(Long.parseLong(args[1]), Long.parseLong(args[2]));
  }

  boolean contains(long nanoTime) {
    return nanoTime - begin >= 0 && nanoTime - end < 0;
  }

  boolean isOver() {
    return System.nanoTime() - end >= 0;
  }

  /** Counts one piece of work, if the window is open. */
  void count() {
    if (contains(System.nanoTime())) {
      counted.incrementAndGet();
    }
  }

  /** What was counted, a second. */
  double rate() {
    return counted.get() * 1e9 / (end - begin);
  }

  /** Runs each task on a thread of its own, and waits for all. */
  void run(List<Runnable> tasks) throws InterruptedException {
    var threads = tasks.stream().map(Thread::new).toList();
    threads.forEach(Thread::start);
    TimeUnit.NANOSECONDS.sleep(begin - System.nanoTime());
    System.out.println("begin");
    TimeUnit.NANOSECONDS.sleep(end - System.nanoTime());
    System.out.println("end");
    for (var thread : threads) {
      thread.join();
    }
  }
}
