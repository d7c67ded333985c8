package keying

import "math/bits"

// Writers says which partitioners placed the records that have a key.
type Writers struct {
	// Partitioners is the smallest set that explains where every such record is.
	// More than one means that writers disagree, which splits a key over
	// partitions. It is empty if no record has a key, or if Unexplained is not 0.
	Partitioners []Partitioner
	// Ambiguous is set when another set of the same size fits too, as it does with
	// very few keys or a single partition.
	Ambiguous bool
	// Matches counts the records that are where each partitioner would put them.
	// Chance alone matches one key in as many as there are partitions.
	Matches map[Partitioner]int64
	// Unexplained counts the records that no known partitioner would put where they
	// are. A custom partitioner wrote them, or the topic has gained partitions since.
	Unexplained int64
}

// placements counts records by the set of partitioners that agree with their
// partition. Bit p of the index stands for Partitioner p.
type placements [1 << partitionerCount]int64

func (c *placements) add(key []byte, partition, partitions int) {
	set := 0
	for p := range partitionerCount {
		if p.Partition(key, partitions) == partition {
			set |= 1 << p
		}
	}
	c[set]++
}

// explainedBy counts the records that at least one partitioner in set agrees with.
func (c *placements) explainedBy(set uint) (n int64) {
	for agreeing, records := range c {
		if uint(agreeing)&set != 0 {
			n += records
		}
	}
	return n
}

func (c *placements) writers() Writers {
	const all = uint(len(c) - 1)
	w := Writers{Matches: map[Partitioner]int64{}, Unexplained: c[0]}
	for p := range partitionerCount {
		w.Matches[p] = c.explainedBy(1 << p)
	}
	total := c.explainedBy(all)
	if total == 0 || w.Unexplained > 0 {
		return w
	}
	best := all
	for set := uint(1); set < all; set++ {
		if c.explainedBy(set) < total {
			continue
		}
		if size, least := bits.OnesCount(set), bits.OnesCount(best); size < least {
			best, w.Ambiguous = set, false
		} else if size == least {
			w.Ambiguous = true
		}
	}
	for p := range partitionerCount {
		if best&(1<<p) != 0 {
			w.Partitioners = append(w.Partitioners, p)
		}
	}
	return w
}
