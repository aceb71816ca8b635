package integration

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.yaml.in/yaml/v3"

	"github.com/natron-salt/natron/integration/internal/harness"
)

type composeService struct {
	Image, Hostname            string
	Command, Volumes, Profiles []string
	Environment                map[string]string
	DependsOn                  map[string]any `yaml:"depends_on"`
}

// composeEstate runs the services of docker-compose.yml as plain processes. Each gets a
// folder in place of its container, and a loopback address in place of its name.
type composeEstate struct {
	t         *testing.T
	dir, log  string
	addresses map[string]string
}

var (
	composeNames = regexp.MustCompile(`\b(salt[12]|nats[123]|ams-master|mongodb|edge)\b`)
	composePorts = strings.NewReplacer(":4222", ":"+harness.BusPort, ":6222", ":"+harness.RoutePort)
)

// mount lays a service's volumes out below root.
func (e *composeEstate) mount(name, root string, service composeService) {
	for _, volume := range service.Volumes {
		parts := strings.Split(strings.ReplaceAll(volume, "${NATRON_LOG:-own}", e.log), ":")
		source, target := filepath.Join("..", parts[0]), filepath.Join(root, parts[1])
		harness.Check(e.t, os.MkdirAll(filepath.Dir(target), 0o755))
		if !strings.HasPrefix(parts[0], ".") {
			source = filepath.Join(e.dir, "volumes", parts[0])
			harness.Check(e.t, cmp.Or(os.MkdirAll(source, 0o755), os.Symlink(source, target)))
			continue
		}
		harness.Check(e.t, filepath.WalkDir(source, func(path string, entry os.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				text := composeNames.ReplaceAllStringFunc(harness.Read(e.t, path), func(name string) string { return e.addresses[name] })
				text = strings.NewReplacer("0.0.0.0", e.addresses[name], "$NATS_NAME", name, ": /data", ": "+root+"/data", ": /parts", ": "+root+"/parts").Replace(composePorts.Replace(text))
				harness.Write(e.t, "/", map[string]string{target + strings.TrimPrefix(path, source): text})
			}
			return err
		}))
	}
}

func (e *composeEstate) startNATS(root string) {
	settings, err := server.ProcessConfigFile(root + "/etc/nats.conf")
	harness.Check(e.t, err)
	settings.NoSigs, settings.NoLog = true, true
	s, err := server.NewServer(settings)
	harness.Check(e.t, err)
	s.Start()
	e.t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
}

func (e *composeEstate) startNatron(name, root string, service composeService) {
	common := fmt.Sprintf("root_dir: %s\npublish_port: %s\n", root, harness.PublishPort)
	harness.Write(e.t, root+"/etc/salt", map[string]string{
		"master.d/host.conf": common + fmt.Sprintf("interface: %s\nret_port: %s\nsyndic_master_port: %[2]s\nfile_roots: {base: [%[3]s/srv/salt]}\npillar_roots: {base: [%[3]s/srv/pillar]}\n", e.addresses[name], harness.RetPort, root),
		"minion.d/host.conf": common + "master_port: " + harness.RetPort + "\n",
		"minion_id":          service.Hostname,
	})
	deploy, err := filepath.Abs("../deploy")
	harness.Check(e.t, err)
	cmd := exec.Command("env", service.Command...)
	cmd.Env = append(os.Environ(), "NATRON_ROOT="+root, "SALT_CONFIG_DIR="+root+"/etc/salt", "PATH="+harness.Natron(e.t).Dir+":"+deploy+":"+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output := watch(e.t, cmd)
	e.t.Cleanup(func() {
		if _, _ = cmd.Process.Kill(), cmd.Wait(); e.t.Failed() {
			e.t.Logf("%s:\n%s", name, output)
		}
	})
}

// checkReader runs the reader's own command, if this host has the nats program.
func (e *composeEstate) checkReader(t *testing.T, m *harness.Node, service composeService) {
	if _, err := exec.LookPath("nats"); err != nil {
		t.Skip("nats is not on PATH")
	}
	root := filepath.Join(e.dir, "reader")
	harness.Await(t, "the reader's key", func() error { _, err := os.Stat(root + "/reader/dashboard.nk"); return err })
	var words []string
	for _, word := range service.Command {
		word = composeNames.ReplaceAllStringFunc(composePorts.Replace(word), func(name string) string { return e.addresses[name] })
		words = append(words, strings.Replace(word, "/reader/", root+"/reader/", 1))
	}
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+root, "XDG_DATA_HOME="+root)
	output := watch(t, cmd)
	t.Cleanup(func() { _ = cmd.Wait() })
	harness.Await(t, "the reader to see a job end", func() error {
		m.Run("salt", "db1", "test.ping").Want(0)
		return harness.Holds(output.String(), `"succeeded":["db1"]`)
	})
}

// checkMongo starts the database late, if this host has mongod, and finds in it what the masters have kept for it.
func (e *composeEstate) checkMongo(t *testing.T) {
	if _, err := exec.LookPath("mongod"); err != nil {
		t.Skip("mongod is not on PATH")
	}
	cmd := exec.CommandContext(t.Context(), "mongod", "--dbpath", t.TempDir(), "--bind_ip", e.addresses["mongodb"], "--nounixsocket")
	harness.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	client, err := mongo.Connect(options.Client().SetHosts([]string{e.addresses["mongodb"]}))
	harness.Check(t, err)
	defer func() { _ = client.Disconnect(t.Context()) }()
	harness.Await(t, "a return in MongoDB", func() error {
		return client.Database("salt").Collection("saltReturns").FindOne(t.Context(), bson.M{"minion": "db1", "fun": "state.apply"}).Err()
	})
}

func TestTheComposeFilesRunAsPlainProcesses(t *testing.T) {
	t.Parallel()
	var compose struct{ Services map[string]composeService }
	harness.Check(t, yaml.Unmarshal([]byte(harness.Read(t, "../docker-compose.yml")), &compose))
	for _, log := range []string{"own", "store"} {
		t.Run(log, func(t *testing.T) {
			t.Parallel()
			e := &composeEstate{t: t, dir: t.TempDir(), log: log, addresses: map[string]string{}}
			for name := range compose.Services {
				e.addresses[name] = harness.Address()
			}
			for name, service := range compose.Services {
				if e.mount(name, filepath.Join(e.dir, name), service); log == "store" && strings.HasPrefix(service.Image, "nats:") {
					e.startNATS(filepath.Join(e.dir, name))
				}
			}
			if log == "store" { // in place of restart: on-failure
				harness.AwaitJetStream(t, e.addresses["nats1"]+":"+harness.BusPort)
			}
			for name, service := range compose.Services {
				if service.Image == "" && len(service.DependsOn) == 0 {
					e.startNatron(name, filepath.Join(e.dir, name), service)
				}
			}
			first := &harness.Node{T: t, Programs: harness.Natron(t), Dir: filepath.Join(e.dir, "salt1/etc/salt")}
			harness.Await(t, "add-parts to end", func() error { _, err := os.Stat(e.dir + "/volumes/reactors-key/reactors.nk"); return err })
			for _, name := range []string{"edge", "reactors"} {
				e.startNatron(name, filepath.Join(e.dir, name), compose.Services[name])
			}
			harness.Await(t, "the parts", func() error {
				return first.Run("natron", "status").IsAnyStatus("bridge    bridge", "reactors  reactors")
			})
			for _, name := range []string{"salt1", "salt2"} {
				m := &harness.Node{T: t, Programs: harness.Natron(t), Dir: filepath.Join(e.dir, name, "etc/salt")}
				m.AwaitPing("web1@top", "web2", "db1", "web1@ams")
				m.Run("salt", "*", "state.apply").Want(0, "Summary for web1@ams", "Summary for db1")
			}
			equal(t, "the site's file", harness.Read(t, e.dir, "ams-web1/var/cache/salt/minion/motd"), "Hello, web1\n")
			first.Run("natron", "why", "db1").Want(0, "through the bridge bridge")
			t.Run("reader", func(t *testing.T) { e.checkReader(t, first, compose.Services["reader"]) })
			t.Run("mongodb", e.checkMongo)
		})
	}
}
