package bench;

import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** Kafka Streams with exactly-once processing. Its concurrency is its threads, of which a partition can use one. */
final class StreamsPeer implements Main.Peer {
  @Override
  public void run(Job job, Handler handler, CountDownLatch stop) throws InterruptedException {
    var settings = new Properties();
    settings.put("bootstrap.servers", job.brokers);
    settings.put("application.id", job.group);
    settings.put("state.dir", job.scratch);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", Job.TRANSACTION_MILLIS);
    settings.put("num.stream.threads", job.concurrency);
    if (job.heartbeat > 0) {
      settings.put("consumer.heartbeat.interval.ms", (int) job.heartbeat);
    }
    if (job.delay == 0) {
      settings.put("consumer.max.poll.records", 10_000);
      settings.put("buffered.records.per.partition", 20_000);
      settings.put("receive.buffer.bytes", -1);
      settings.put("send.buffer.bytes", -1);
      settings.put("producer.batch.size", 256 << 10);
    } else {
      settings.put("consumer.max.poll.records", 20); // a rebalance waits for the poll's records
    }
    var topology = new StreamsBuilder();
    topology.stream(job.topic, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .peek((key, value) -> handler.handle(value))
        .to(job.output, Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
    try (var streams = new KafkaStreams(topology.build(), settings)) {
      streams.start();
      stop.await();
    }
  }
}
