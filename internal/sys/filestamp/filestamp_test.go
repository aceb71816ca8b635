package filestamp

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func TestAMemoLoadsOnlyAfterAChangeAndMissesNone(t *testing.T) {
	var memo Memo[string]
	path, loads := t.TempDir()+"/file", 0
	read := func() string {
		text, _ := memo.Get(path, func() (string, error) {
			loads++
			text, _ := os.ReadFile(path)
			return string(text), nil
		})
		return text
	}
	read()
	for i := range 10 { // in place, with one size, and mostly within a tick of the clock
		if err := os.WriteFile(path, fmt.Append(nil, i), 0o600); err != nil || read() != fmt.Sprint(i) {
			t.Fatalf("round %d: %v, %s", i, err, read())
		}
		if i%5 > 0 {
			continue
		}
		for _, settled := Of(path); !settled; _, settled = Of(path) {
			time.Sleep(10 * time.Millisecond)
		}
		read()
		if before := loads; read() != fmt.Sprint(i) || loads != before {
			t.Fatal("an unchanged file was loaded again")
		}
	}
}
