package bench;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Instant;

/** The writing half of the Go type trial.Ledger, which describes the file. */
final class Ledger {
  private static final VarHandle INT = MethodHandles.byteBufferViewVarHandle(int[].class, ByteOrder.nativeOrder());
  private static final VarHandle LONG = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());
  private static final int LINE = 64, DISORDERED = 0, MENDED = 8, REPEATS = LINE, MEMBERS = 2 * LINE, TRACE = 64 * LINE;

  private final ByteBuffer memory;
  private final int traced, stride, slots;
  private final boolean unordered;

  Ledger(JsonNode layout) throws IOException {
    traced = layout.get("Traced").asInt();
    stride = layout.get("Stride").asInt();
    unordered = layout.get("Unordered").asBoolean();
    slots = TRACE + 8 * traced;
    try (var file = FileChannel.open(Path.of(layout.get("Path").asText()), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
      memory = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
    }
    for (int at = 0; at < memory.capacity(); at += 4096) {
      INT.getAndAdd(memory, at, 0);
    }
  }

  void begin(int chain, int seq) {
    if (!unordered && (int) INT.getVolatile(memory, slots + 4 * chain) < seq) {
      LONG.getAndAdd(memory, DISORDERED, 1L);
    }
  }

  boolean firstFailure(int id) {
    return LONG.compareAndSet(memory, TRACE + 8 * id, 0L, -1L);
  }

  boolean mended() {
    return (long) LONG.getVolatile(memory, MENDED) != 0;
  }

  void finish(int id, int chain, int seq, int member) {
    int slot = slots + 4 * (unordered ? id : chain);
    int expected = unordered ? 0 : seq;
    int found = (int) INT.compareAndExchange(memory, slot, expected, expected + 1);
    if (found != expected) {
      LONG.getAndAdd(memory, found > expected ? REPEATS : DISORDERED, 1L);
      return;
    }
    if (traced > 0) {
      Instant now = Instant.now();
      LONG.setVolatile(memory, TRACE + 8 * id, (now.getEpochSecond() * 1_000_000 + now.getNano() / 1000) << 8 | member);
    }
    if ((id & (stride - 1)) == 0) {
      LONG.getAndAdd(memory, MEMBERS + member * LINE, (long) stride);
    }
  }
}
