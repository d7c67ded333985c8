package keyweir_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

func TestValidateNamesWhatIsWrong(t *testing.T) {
	for want, topic := range map[string]keyweir.Topic[string, Payment]{
		"no name":         {},
		"no named entity": keyweir.ExternalTopic[Payment]("t", keying.Entity[string]{}),
		"nil idOf":        keyweir.NewTopic[string, Payment]("t", Account, nil),
		"nil codec":       Payments.WithCodec(nil),
	} {
		if err := topic.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	for _, name := range []string{"a", "...", "Prod.pay_ments-2", strings.Repeat("a", 249)} {
		if err := keyweir.RawTopic(name).Validate(); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{".", "..", " a", "a\n", "a,b", "é", "\x1b[2J", strings.Repeat("a", 250), strings.Repeat("a", 1<<20)} {
		err := keyweir.RawTopic(name).Validate()
		if err == nil || !strings.Contains(err.Error(), "not legal") || len(err.Error()) > 500 || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("%.20q: got %v", name, err)
		}
	}
}

func TestWithChangesOnlyTheCopy(t *testing.T) {
	codec := ofType[Payment]{name: "charge"}
	changed := Payments.WithName("other").WithCodec(codec).WithPartitioner(keying.Java + 1)
	if changed.Name() != "other" || changed.Codec() != codec || changed.Partitioner() != keying.Java+1 {
		t.Errorf("the copy is %+v", changed)
	}
	if Payments.Name() != "payments" || Payments.Codec() != keyweir.JSON[Payment]() || Payments.Partitioner() != keying.Java || Payments.External() {
		t.Errorf("the original is %+v", Payments)
	}
}

func TestRawTopicIsExternalAndUndecoded(t *testing.T) {
	if topic := keyweir.RawTopic("t"); !topic.External() || topic.Codec() != keyweir.Raw() {
		t.Errorf("got %+v", topic)
	}
}

type (
	tree struct {
		Children []*tree
		Extra    map[string]any
		Skipped  fmt.Stringer `json:"-"`
		At       time.Time
		_        error
	}
	// decodesItself could fill in its interface.
	decodesItself struct{ Event fmt.Stringer }
	hidden        struct{ N int }
)

func (*decodesItself) UnmarshalJSON([]byte) error { return nil }

func validate[V any]() error { return keyweir.ExternalTopic[V]("t", Account).Validate() }

func TestValidateRefusesTypesThatJSONSendsAndCannotRead(t *testing.T) {
	for want, err := range map[string]error{
		"interface type fmt.Stringer": validate[fmt.Stringer](),
		"into []error[], which":       validate[[]error](),
		".Causes[].Err, which": validate[*struct {
			Causes map[string]struct{ Err error }
		}](),
		".Stringer, which":             validate[struct{ fmt.Stringer }](),
		"embedded pointer":             validate[struct{ *hidden }](),
		"export its fields":            validate[struct{ id string }](),
		`entity "e": JSON cannot be`:   keyweir.ExternalTopic[Payment]("t", keying.JSON[fmt.Stringer]("e")).Validate(),
		"keying.Custom both functions": keyweir.ExternalTopic[Payment]("t", keying.Custom[int]("e", nil, nil)).Validate(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestValidateAcceptsTypesThatDecode(t *testing.T) {
	for i, err := range []error{
		validate[any](), validate[tree](), validate[[]decodesItself](), validate[struct{ hidden }](), validate[struct{}](), validate[time.Time](),
		keyweir.ExternalTopic[fmt.Stringer]("t", Account).WithCodec(ofType[fmt.Stringer]{}).Validate(),
	} {
		if err != nil {
			t.Errorf("case %d: %v", i, err)
		}
	}
}
