package bench;

import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/** Confluent Parallel Consumer, ordered by key, with a thread for each call. */
final class ParallelConsumerPeer implements Main.Peer {
  @Override
  public void run(Job job, Handler handler, CountDownLatch stop) throws InterruptedException {
    var options =
        ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(new KafkaConsumer<>(job.groupSettings()))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(job.concurrency)
            // By default the buffer starts at twice the concurrency and takes seconds to grow.
            .messageBufferSize(Math.max(10_000, job.bufferRecords))
            .defaultMessageRetryDelay(Duration.ofMillis(100))
            .build();
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(job.topic));
    processor.poll(
        context -> {
          if (!handler.handle(context.value())) {
            throw new PCRetriableException("failing once, as the workload asks");
          }
        });
    stop.await();
    processor.closeDontDrainFirst();
  }
}
