package mongoconfig

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestTLSOptionsOfPymongo(t *testing.T) {
	for _, program := range []string{"mongod", "openssl"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(program, "is not on PATH")
		}
	}
	dir := t.TempDir()
	certify := exec.Command("sh", "-ec", `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=elsewhere.test \
		-addext subjectAltName=DNS:elsewhere.test -keyout key -out cert; cat key cert > both`)
	certify.Dir = dir
	if out, err := certify.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	listener.Close()
	server := exec.CommandContext(t.Context(), "mongod", "--dbpath", t.TempDir(), "--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25",
		"--tlsMode", "requireTLS", "--tlsCertificateKeyFile", dir+"/both", "--tlsCAFile", dir+"/cert", "--tlsAllowConnectionsWithoutCertificates")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	ping := func(options string, patience time.Duration) error {
		uri := "mongodb://127.0.0.1:" + port + "/salt?tls=true&" + options
		database, err := Settings(func(name string) string { return map[string]string{"uri": uri}[name] }).Connect(patience)
		if err != nil {
			return err
		}
		defer func() { _ = database.Client().Disconnect(context.Background()) }()
		return database.Client().Ping(t.Context(), nil)
	}
	for _, options := range []string{"tlsAllowInvalidCertificates=true", "tlsAllowInvalidHostnames=true&tlsCAFile=" + dir + "/cert"} {
		if err := ping(options, 2*time.Minute); err != nil {
			t.Fatalf("%s: %v", options, err)
		}
	}
	for _, options := range []string{"tlsAllowInvalidCertificates=false", "tlsAllowInvalidHostnames=true", "tlsCAFile=" + dir + "/cert"} {
		// The driver tries until its time is up, and names the cause only if a try has ended by then.
		for patience := 250 * time.Millisecond; ; patience *= 2 {
			if err := ping(options, patience); err == nil || patience > time.Minute {
				t.Fatalf("%s: got %v", options, err)
			} else if strings.Contains(err.Error(), "x509") {
				break
			}
		}
	}
}
