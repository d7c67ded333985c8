package bench;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The Go type trial.Handler, for raw values. */
record Handler(Job job, Ledger ledger, int member) {
  private static final int SLOW = 1, FAILS = 2, CROWD = 4;

  /** Makes one attempt at a record, and returns whether it succeeded. */
  boolean handle(byte[] value) {
    var fields = ByteBuffer.wrap(value).order(ByteOrder.LITTLE_ENDIAN);
    int id = fields.getInt(), chain = fields.getInt(), seq = fields.getInt(), marks = fields.getInt();
    if (job.delay > 0) {
      ledger.begin(chain, seq);
      try {
        Thread.sleep((marks & SLOW) != 0 ? Math.max(job.delay, job.slowDelay) : job.delay);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new IllegalStateException(e);
      }
      if (job.failing && (marks & FAILS) != 0 && ledger.firstFailure(id)) {
        return false;
      }
    }
    if (job.broken && (marks & CROWD) != 0 && !ledger.mended()) {
      return false;
    }
    ledger.finish(id, chain, seq, member);
    return true;
  }
}
