package orchestrate

import (
	"errors"
	"testing"

	"github.com/natron-salt/natron/reactors/internal/host"
)

func TestDeclarations(t *testing.T) {
	if err := errors.Join(Runners().Check(), states().Check(), host.Host{}.Functions().Check()); err != nil {
		t.Fatal(err)
	}
}
