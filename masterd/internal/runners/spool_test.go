package runners

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

func TestASpoolGivesBackWhatHasGoneToItsFile(t *testing.T) {
	s := newSpool(t.TempDir())
	defer s.close()
	want := map[string]wire.Raw{}
	for i := range 9 {
		noise := make([]byte, i*pageBytes/7)
		_, _ = rand.Read(noise)
		key := fmt.Sprint(9 - i)
		want[key] = wire.Marshal(noise)
		if err := s.add(key, want[key]); err != nil {
			t.Fatal(err)
		}
	}
	if s.written == 0 {
		t.Fatal("nothing has gone to the file")
	}
	for key, v := range want {
		plain, err := s.load(t.Context(), []string{key})
		if err != nil || !bytes.Equal(plain.Get(key), v) {
			t.Errorf("%s has another value: %v", key, err)
		}
		packed, _ := s.loadPacked(t.Context(), []string{key})
		if got, err := subject.Unpack(packed.Get(key).Bytes(), len(v)); err != nil || !bytes.Equal(got, v) {
			t.Errorf("%s has another packed value: %v", key, err)
		}
	}
}

func TestASpoolThatHasFailedTakesNothingMore(t *testing.T) {
	s := newSpool(t.TempDir() + "/missing")
	noise := make([]byte, pageBytes)
	_, _ = rand.Read(noise)
	first, second, small := s.add("a", noise), s.add("b", noise), s.add("c", wire.Marshal(1))
	if first != nil || second == nil || small == nil {
		t.Errorf("it answers %v, %v and %v", first, second, small)
	}
}
