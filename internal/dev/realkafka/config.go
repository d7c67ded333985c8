package realkafka

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Config describes a cluster. The zero value is one node of [DefaultVersion].
type Config struct {
	// Nodes is 1 or 3. Each node is both broker and controller. Default 1.
	Nodes int

	// Version is a Kafka release, 4.2 or later. Default [DefaultVersion].
	Version string

	// Properties override broker settings on every node. Those that say where a
	// node listens and keeps its data cannot be overridden.
	Properties map[string]string

	// Port is node 0's client port; node n has Port+n. Default: free ports.
	Port int

	// SASL adds a SASL_SSL listener to each node: see [Cluster.Login]. Default off.
	SASL bool

	// Advertise puts a proxy in front of each node's plaintext client listener.
	// Start calls it once for each node with the address that the node will
	// listen on, and it returns the host:port that clients are told to use.
	// Replication and [Cluster.DirectBrokers] go round it. Default: no proxy.
	Advertise func(node int, listen string) (string, error)
}

// layoutProperties are the settings that a Cluster relies on to find its nodes.
var layoutProperties = []string{
	"node.id", "broker.id", "process.roles", "log.dir", "log.dirs", "listeners", "advertised.listeners",
	"listener.security.protocol.map", "inter.broker.listener.name", "controller.listener.names", "controller.quorum.voters",
}

// resolved returns the config checked, and with its defaults filled in.
func (c Config) resolved() (Config, error) {
	c.Nodes = cmp.Or(c.Nodes, 1)
	if c.Nodes != 1 && c.Nodes != 3 {
		return c, fmt.Errorf("realkafka: Nodes is %d: use 1 or 3", c.Nodes)
	}
	if highest := 65536 - c.Nodes; c.Port < 0 || c.Port > highest {
		return c, fmt.Errorf("realkafka: Port is %d: use 1 to %d, or 0 for free ports", c.Port, highest)
	}
	properties := make(map[string]string, len(c.Properties))
	for key, value := range c.Properties {
		key = strings.ToLower(strings.TrimSpace(key))
		if _, repeated := properties[key]; repeated {
			return c, fmt.Errorf("realkafka: property %q is set twice", key)
		}
		if key == "" || slices.Contains(layoutProperties, key) {
			return c, fmt.Errorf("realkafka: property %q cannot be set", key)
		}
		properties[key] = strings.TrimSpace(value)
	}
	c.Properties = properties
	var err error
	c.Version, err = parseVersion(c.Version)
	return c, err
}
