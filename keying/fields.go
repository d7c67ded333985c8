package keying

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/keyweir/keyweir/internal/jsonread"
)

const (
	maxFields       = 64
	discoveryDepth  = 4
	maxFieldDepth   = 16
	maxPathBytes    = 256
	maxValueBytes   = 1 << 20
	countedDistinct = 1000
)

// Candidate predicts the load if a JSON field were the key. A string is keyed
// as by [String] and a number as by [Decimal].
type Candidate struct {
	// Field is the path of the field, such as "upload.id".
	Field string
	// Records counts the records in which the field is a number or a non-empty
	// string. The prediction covers only those.
	Records int64
	// Distinct counts the field's different values, up to 1,000.
	Distinct int
	Prediction
}

type field struct {
	records  int64
	lastSeen int64 // The value that it last counted, since JSON can repeat a name.
	distinct map[uint64]struct{}
	loads    []int64
}

// fields tallies where records would go if each JSON field were their key.
type fields struct {
	partitioner Partitioner
	partitions  int
	discover    bool
	depth       int
	seed        maphash.Seed
	byPath      map[string]*field
	values      int64 // JSON objects read
	limited     bool
	inEnvelope  bool   // The value being read is in Kafka Connect's envelope.
	path, key   []byte // scratch
}

func newFields(cfg AnalyzerConfig) (*fields, error) {
	f := &fields{
		partitioner: cfg.Partitioner,
		partitions:  cfg.PredictPartitions,
		discover:    cfg.DiscoverFields,
		seed:        maphash.MakeSeed(),
		byPath:      map[string]*field{},
	}
	if f.discover {
		f.depth = discoveryDepth
	}
	if len(cfg.Fields) > maxFields {
		return nil, fmt.Errorf("keying: AnalyzerConfig.Fields has %d paths: the limit is %d", len(cfg.Fields), maxFields)
	}
	for _, typed := range cfg.Fields {
		path := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(typed), "$."), ".")
		names := strings.Split(path, ".")
		if slices.Contains(names, "") || len(names) > maxFieldDepth || len(path) > maxPathBytes {
			return nil, fmt.Errorf("keying: AnalyzerConfig.Fields has %.60q: want a path like \"upload.id\", of at most %d names and %d bytes",
				typed, maxFieldDepth, maxPathBytes)
		}
		f.depth = max(f.depth, len(names))
		f.track(path)
	}
	return f, nil
}

func (f *fields) track(path string) *field {
	f.byPath[path] = &field{distinct: map[uint64]struct{}{}, loads: make([]int64, f.partitions)}
	return f.byPath[path]
}

func (f *fields) add(value []byte) {
	if f.depth == 0 || len(value) > maxValueBytes {
		return
	}
	// A schema registry puts a zero byte and a schema ID before the JSON.
	if len(value) > 5 && value[0] == 0 {
		value = value[5:]
	}
	value = jsonread.Trim(value)
	_, f.inEnvelope = jsonread.Payload(value)
	if !f.inEnvelope && (len(value) == 0 || value[0] != '{' || !json.Valid(value)) {
		return
	}
	f.values++
	f.path = f.path[:0]
	f.walk(gjson.ParseBytes(value), 1)
}

func (f *fields) walk(object gjson.Result, depth int) {
	parent := len(f.path)
	object.ForEach(func(name, value gjson.Result) bool {
		if f.inEnvelope && depth == 1 && name.Str == "schema" && f.discover {
			return true // It describes the data, and holds no ID.
		}
		if parent+len(name.Str) > maxPathBytes {
			f.limited = f.limited || f.discover
			return true
		}
		f.path = append(f.path[:parent], name.Str...)
		switch {
		case value.Type == gjson.String && value.Str != "":
			f.count(value.Str, depth)
		case value.Type == gjson.Number:
			f.count(value.Raw, depth)
		case value.IsObject() && depth < f.depth:
			f.path = append(f.path, '.')
			f.walk(value, depth+1)
		case value.IsObject():
			f.limited = f.limited || f.discover
		}
		return true
	})
}

// count records that the field at f.path holds id.
func (f *fields) count(id string, depth int) {
	fl := f.byPath[string(f.path)]
	if fl == nil {
		if !f.discover {
			return
		}
		if depth > discoveryDepth || len(f.byPath) >= maxFields {
			f.limited = true
			return
		}
		fl = f.track(string(f.path))
	}
	if fl.lastSeen == f.values {
		return
	}
	fl.lastSeen = f.values
	fl.records++
	f.key = append(f.key[:0], id...)
	fl.loads[f.partitioner.Partition(f.key, f.partitions)]++
	if len(fl.distinct) < countedDistinct {
		fl.distinct[maphash.String(f.seed, id)] = struct{}{}
	}
}

func (f *fields) candidates() []Candidate {
	var all []Candidate
	for path, fl := range f.byPath {
		all = append(all, Candidate{Field: path, Records: fl.records, Distinct: len(fl.distinct), Prediction: predict(fl.loads)})
	}
	// A rare field looks even only because it has little load, and cannot be a key.
	rare := func(c Candidate) int {
		if c.Records*10 < f.values*9 {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(rare(a), rare(b)), cmp.Compare(a.Skew, b.Skew), cmp.Compare(a.Field, b.Field))
	})
	return all
}
