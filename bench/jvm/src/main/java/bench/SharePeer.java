package bench;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;

/** KafkaShareConsumer, which must settle a poll's records before the next poll, and so waits for them. */
final class SharePeer implements Main.Peer {
  @Override
  public void run(Job job, Handler handler, CountDownLatch stop) throws Exception {
    Map<String, Object> settings = job.settings();
    settings.put("max.poll.records", job.pollRecords);
    settings.put("share.acquire.mode", "record_limit");
    var pool = Executors.newFixedThreadPool(job.concurrency);
    try (var consumer = new KafkaShareConsumer<String, byte[]>(settings)) {
      consumer.subscribe(List.of(job.topic));
      while (stop.getCount() > 0) {
        var calls = new ArrayList<Callable<Boolean>>();
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          calls.add(() -> handler.handle(record.value()));
        }
        for (var call : pool.invokeAll(calls)) {
          call.get();
        }
      }
      consumer.commitSync();
    } finally {
      pool.shutdown();
    }
  }
}
