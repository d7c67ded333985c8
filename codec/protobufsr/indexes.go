package protobufsr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir/codec/internal/malformed"
)

// maxNesting bounds the message indexes that a record may claim to have.
const maxNesting = 100

var errAmbiguous = errors.New("the message indexes may or may not count the entries of map fields, and the data fits either message: " +
	"move the messages to the top level of their file")

// identify returns the message that a record holds. Clients that work from a
// file's text count only the messages in it. Those that work from its descriptor,
// as Confluent's Python client does, also count one for each map field. So a path
// can have several meanings, and then the data decides.
func (m *message) identify(path []int, data []byte, wanted string) (*message, error) {
	meanings := m.meanings(path)
	switch len(meanings) {
	case 0:
		return nil, fmt.Errorf("%w: its file has no message at the record's indexes", malformed.Err)
	case 1:
		return meanings[0], nil
	}
	fitting := slices.DeleteFunc(slices.Clone(meanings), func(n *message) bool { return !n.fits(data) })
	if len(fitting) == 0 {
		fitting = meanings
	}
	if slices.ContainsFunc(fitting[1:], func(n *message) bool { return n.name == wanted }) {
		return nil, errAmbiguous
	}
	return fitting[0], nil
}

// meanings starts with the message that the text has at path. Any of the hidden
// messages may come before a nested one, because registries reorder the text.
func (m *message) meanings(path []int) (found []*message) {
	if len(path) == 0 {
		return []*message{m}
	}
	for i := min(path[0], len(m.nested)-1); i >= max(path[0]-m.hidden, 0); i-- {
		found = append(found, m.nested[i].meanings(path[1:])...)
	}
	return found
}

func encodePath(path []int) []byte {
	const magicAndID = 5
	framed, _ := new(sr.ConfluentHeader).AppendEncode(nil, 0, path) // never fails
	return framed[magicAndID:]
}

func decodePath(payload []byte) (path []int, data []byte, err error) {
	path, data, err = new(sr.ConfluentHeader).DecodeIndex(payload, maxNesting)
	if err != nil || slices.Min(path) < 0 {
		return nil, nil, fmt.Errorf("%w: no valid message indexes follow the schema ID", malformed.Err)
	}
	return path, data, nil
}
