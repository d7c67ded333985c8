package bench;

import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;

/** A Spring Kafka container with a record listener. Several members are what its concurrency setting makes. */
final class SpringPeer implements Main.Peer {
  @Override
  public void run(Job job, Handler handler, CountDownLatch stop) throws InterruptedException {
    Map<String, Object> settings = job.groupSettings();
    if (job.delay > 0) {
      settings.put("max.poll.records", 20); // a rebalance waits for the poll's records
    }
    var properties = new ContainerProperties(job.topic);
    properties.setMessageListener((MessageListener<String, byte[]>) record -> handler.handle(record.value()));
    // The default waits for a commit after every poll.
    properties.setAckMode(ContainerProperties.AckMode.TIME);
    properties.setAckTime(1000);
    properties.setMicrometerEnabled(false);
    var container = new KafkaMessageListenerContainer<String, byte[]>(new DefaultKafkaConsumerFactory<>(settings), properties);
    container.start();
    stop.await();
    container.stop();
  }
}
