// Package keyweir holds the words that producers and consumers share: a
// [Topic], its [Codec] and the [Cluster] it lives on.
package keyweir
