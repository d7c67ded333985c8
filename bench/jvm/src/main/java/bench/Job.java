package bench;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The parts of the Go type trial.Job that the JVM's peers use. Times are in milliseconds. */
final class Job {
  /** How often every contestant commits a transaction. */
  static final int TRANSACTION_MILLIS = 100;

  final String contestant, topic, output, group, brokers, scratch;
  final int concurrency, pollRecords, bufferRecords;
  final long delay, slowDelay, heartbeat;
  final boolean failing, broken, once, eager;

  Job(JsonNode job) {
    contestant = job.get("Contestant").asText();
    topic = job.get("Topic").asText();
    output = job.get("Output").asText();
    scratch = job.get("Ledger").get("Path").asText() + "-state";
    group = job.get("Group").asText();
    var addresses = new StringJoiner(",");
    job.get("Brokers").forEach(address -> addresses.add(address.asText()));
    brokers = addresses.toString();
    concurrency = job.path("Concurrency").asInt();
    pollRecords = job.path("PollRecords").asInt();
    bufferRecords = job.path("BufferBytes").asInt() / job.get("ValueBytes").asInt();
    delay = job.path("Delay").asLong() / 1_000_000;
    slowDelay = job.path("SlowDelay").asLong() / 1_000_000;
    heartbeat = job.path("Heartbeat").asLong() / 1_000_000;
    failing = job.path("Failing").asBoolean();
    broken = job.path("Broken").asBoolean();
    once = job.path("Once").asBoolean();
    eager = job.path("Eager").asBoolean();
  }

  /** Returns the settings that every kind of consumer takes. */
  Map<String, Object> settings() {
    return new HashMap<>(
        Map.of(
            "bootstrap.servers", brokers,
            "group.id", group,
            "key.deserializer", StringDeserializer.class,
            "value.deserializer", ByteArrayDeserializer.class));
  }

  /** Returns the settings of a consumer-group member whose library does the commits. */
  Map<String, Object> groupSettings() {
    Map<String, Object> settings = settings();
    settings.put("auto.offset.reset", "earliest");
    settings.put("enable.auto.commit", "false");
    settings.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");
    if (heartbeat > 0) {
      settings.put("heartbeat.interval.ms", (int) heartbeat);
    }
    if (delay == 0) {
      settings.put("max.poll.records", 10_000);
      settings.put("receive.buffer.bytes", -1); // the system's, in place of 64 kB
    }
    return settings;
  }
}
