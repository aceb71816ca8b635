package jobclient

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestPackedPagesGiveEachValueWhole(t *testing.T) {
	var packed wire.Fields
	want, got := value.NewDict(), value.NewDict()
	for i, size := range []int{0, 10, 40_000, 3, 40_000, 5 * unpackedBytes, 1, 70_000, 9} {
		key, text := fmt.Sprint("m", i), strings.Repeat(fmt.Sprint(i), size)
		want.Set(key, text)
		packed.Set(key, s2.Encode(nil, wire.Marshal(text)))
	}
	packed.Set("damaged", []byte{0xff})
	var last error
	for page, err := range unpacked(func(yield func(wire.Raw, error) bool) {
		_ = yield(packed[:4].Marshal(), nil) && yield(packed[4:9].Marshal(), nil) && yield(packed[9:].Marshal(), nil)
	}) {
		if last = err; err == nil {
			got.Update(page.Value().(*value.Dict))
		}
	}
	if value.Repr(got) != value.Repr(want) {
		t.Errorf("got other values, of %v", got.Keys())
	}
	if last == nil || !strings.Contains(last.Error(), "damaged") {
		t.Errorf("a damaged value gives %v", last)
	}
}

func TestALentReturnOfACloneOutlastsThoseBetween(t *testing.T) {
	var page subject.Page
	add := func(id, text string, more ...any) {
		load := value.NewDict(append([]any{"return", text}, more...)...)
		page.Events = append(page.Events, subject.Event{Tag: "salt/job/1/ret/" + id, Data: s2.Encode(nil, wire.Marshal(load))})
		page.Packed = append(page.Packed, true)
	}
	add("a", strings.Repeat("a", 100))
	add("twin", "one", subject.CloneField, value.NewList("x", "y"))
	add("b", "b")
	add("twin", "two")
	add("bad", "")
	page.Events[4].Data = []byte{9}
	var got []string
	w := newWait(func(o Outcome, _ error) bool {
		text := o.Return.Text("return") + o.Reason
		if len(o.Others) == 1 {
			text += o.Others[0].Text("return")
		}
		got = append(got, fmt.Sprintf("%s=%.45s", o.Minion, text))
		return true
	})
	w.lends = true
	w.take(page)
	want := "a=" + strings.Repeat("a", 45) + " b=b twin=onetwo bad=it returned, but the stored record is damaged"
	if strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}
