package bench;

import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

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
            .defaultMessageRetryDelay(Duration.ofMillis(100));
    if (job.broken) {
      options.retryDelayProvider(record -> doubling(record.getNumberOfFailedAttempts()));
    }
    if (job.once) {
      options
          .producer(producer(job))
          .commitMode(ParallelConsumerOptions.CommitMode.PERIODIC_TRANSACTIONAL_PRODUCER)
          .commitInterval(Duration.ofMillis(Job.TRANSACTION_MILLIS))
          .allowEagerProcessingDuringTransactionCommit(job.eager);
    }
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options.build());
    processor.subscribe(List.of(job.topic));
    if (job.once) {
      processor.pollAndProduce(
          context -> {
            handle(handler, context.value());
            return new ProducerRecord<>(job.output, context.key(), context.value());
          });
    } else {
      processor.poll(context -> handle(handler, context.value()));
    }
    stop.await();
    processor.closeDontDrainFirst();
  }

  private static void handle(Handler handler, byte[] value) {
    if (!handler.handle(value)) {
      throw new PCRetriableException("failing, as the workload asks");
    }
  }

  /** Returns keyweir's default wait, without which the retries of a crowd would take every thread. */
  private static Duration doubling(int failures) {
    return Duration.ofMillis(Math.min(30_000, 100L << Math.min(Math.max(failures - 1, 0), 10)));
  }

  /** Returns a producer with no linger, since each thread waits for the answer to its send. */
  private static KafkaProducer<String, byte[]> producer(Job job) {
    Map<String, Object> settings = Map.of("bootstrap.servers", job.brokers, "transactional.id", job.group, "linger.ms", 0);
    return new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer());
  }
}
