// Package realkafka runs Apache Kafka for tests and benchmarks, without Docker.
//
// It needs Java 25 and, the first time a release is used, Maven. Nodes
// listen on 127.0.0.1 only, keep their data in a temporary directory, and have
// short timeouts so that rebalances, retention and compaction happen quickly.
// On Linux every process that it starts dies with the caller.
package realkafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// A Cluster is a set of running KRaft nodes, numbered from 0. A node's number is
// its broker ID. Its methods are safe for concurrent use.
type Cluster struct {
	config    Config
	classpath string
	dir       string
	nodes     []*node
	login     *Login

	life context.Context // ends at Close, and every node with it
	end  context.CancelFunc
}

// Start returns a new cluster once it is ready for classic, KIP-848 and share
// groups and for transactions. The context bounds the start only: the cluster
// runs until [Cluster.Close].
func Start(ctx context.Context, config Config) (*Cluster, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config}
	if c.classpath, err = Classpath(ctx, config.Version); err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp("", "keyweir-kafka-"); err != nil {
		return nil, fmt.Errorf("realkafka: %w", err)
	}
	c.life, c.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := c.start(ctx); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("realkafka: %w", err)
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	var ports reservation
	defer ports.release()
	if err := c.layOut(ctx, &ports); err != nil {
		return err
	}
	if err := c.format(ctx); err != nil {
		return err
	}
	ports.release()
	for _, n := range c.nodes {
		if err := n.launch(c.life, c.classpath); err != nil {
			return err
		}
	}
	return c.awaitReady(ctx)
}

// layOut gives each node its directory and addresses.
func (c *Cluster) layOut(ctx context.Context, ports *reservation) (err error) {
	for id := range c.config.Nodes {
		n := &node{id: id, dir: filepath.Join(c.dir, "node-"+strconv.Itoa(id))}
		c.nodes = append(c.nodes, n)
		if c.config.Port == 0 {
			n.client, err = ports.takeFree(ctx)
		} else {
			n.client, err = ports.take(ctx, c.config.Port+id)
		}
		if err != nil {
			return err
		}
	}
	for _, n := range c.nodes {
		for _, addr := range []*string{&n.direct, &n.controller, &n.secure} {
			if *addr, err = ports.takeFree(ctx); err != nil {
				return err
			}
		}
		n.advertised = n.client
		if c.config.Advertise != nil {
			if n.advertised, err = c.config.Advertise(n.id, n.client); err != nil {
				return fmt.Errorf("advertise node %d: %w", n.id, err)
			}
		}
	}
	if c.config.SASL {
		c.login, err = newLogin(c.dir)
	}
	return err
}

func (c *Cluster) hasShareGroups() bool { return !strings.HasPrefix(c.Version(), "3.") }

// format writes each node's settings and has Kafka prepare its storage.
func (c *Cluster) format(ctx context.Context) error {
	args := []string{"format", "--cluster-id=" + base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))}
	if c.hasShareGroups() {
		args = append(args, "--feature", "share.version=1")
	}
	if c.login != nil {
		args = append(args, c.login.formatArgs()...)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range c.nodes {
		group.Go(func() error {
			if err := os.Mkdir(n.dir, 0o700); err != nil {
				return err
			}
			if err := os.WriteFile(n.configFile(), encodeProperties(c.properties(n)), 0o600); err != nil {
				return err
			}
			tool := c.Java(ctx, "kafka.tools.StorageTool", slices.Concat(args, []string{"--config", n.configFile()})...)
			if out, err := tool.CombinedOutput(); err != nil {
				return fmt.Errorf("format node %d: %w\n%s", n.id, cmp.Or(ctx.Err(), err), tail(out))
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *Cluster) majority() int { return len(c.nodes)/2 + 1 }

// Version returns the Kafka release that the cluster runs.
func (c *Cluster) Version() string { return c.config.Version }

// Dir returns the directory that holds node-N/server.log for each node.
func (c *Cluster) Dir() string { return c.dir }

// Brokers returns the plaintext host:port of each node, in order. With
// [Config.Advertise] these are the proxies.
func (c *Cluster) Brokers() []string {
	return c.addresses(func(n *node) string { return n.advertised })
}

// DirectBrokers is like Brokers, but a client that starts from these addresses
// never meets a proxy. It suits the observer in a test that cuts connections.
func (c *Cluster) DirectBrokers() []string {
	return c.addresses(func(n *node) string { return n.direct })
}

// Login returns the way in to the SASL_SSL listener, or nil without [Config.SASL].
func (c *Cluster) Login() *Login {
	if c.login == nil {
		return nil
	}
	login := *c.login
	login.Brokers = c.addresses(func(n *node) string { return n.secure })
	return &login
}

func (c *Cluster) addresses(of func(*node) string) []string {
	addrs := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addrs[i] = of(n)
	}
	return addrs
}

// Kill sends SIGKILL to a node, if it is running, and waits for it to end. Its
// partitions move when the controller misses it, five seconds or more later.
func (c *Cluster) Kill(node int) error {
	if err := c.checkNode(node); err != nil {
		return err
	}
	c.nodes[node].kill()
	return nil
}

// Restart starts a killed node on its old ports and data, and waits until the
// running nodes are ready, with their internal topics in sync. It does not wait
// if too few nodes are running to form a quorum.
func (c *Cluster) Restart(ctx context.Context, node int) error {
	if err := c.checkNode(node); err != nil {
		return err
	}
	err := c.nodes[node].launch(c.life, c.classpath)
	if err == nil {
		err = c.awaitReady(ctx)
	}
	if err != nil {
		return fmt.Errorf("realkafka: %w", err)
	}
	return nil
}

func (c *Cluster) checkNode(node int) error {
	if c.life.Err() != nil {
		return fmt.Errorf("realkafka: node %d: the cluster is closed", node)
	}
	if node < 0 || node >= len(c.nodes) {
		return fmt.Errorf("realkafka: no node %d: the cluster has %d, numbered from 0", node, len(c.nodes))
	}
	return nil
}

// Close kills the nodes and deletes their data and logs. It may be called again.
func (c *Cluster) Close() error {
	c.end()
	for _, n := range c.nodes {
		n.kill()
	}
	return os.RemoveAll(c.dir)
}
