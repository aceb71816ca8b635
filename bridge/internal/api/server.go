// Package api is salt-api: the HTTP interface of Salt's rest_cherrypy, as an edge on the bus.
//
// It runs as a process of its own beside a master, and keeps no sessions: each
// request's token is checked by the logins service, and the proved caller is
// stamped on whatever the request starts. It outlives a restart of the master,
// and answers 503 meanwhile. Every refusal is a JSON object with status and return.
//
// Event streams share one reader of the master's store. A stream that falls
// behind reads the store by itself, so it loses nothing and holds up nobody; one
// that takes no bytes for transfer_timeout is closed.
package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge/internal/console"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	idleTimeout = 2 * time.Minute
	// spareConnections may be open besides max_requests and max_streams. Further ones wait in the kernel's queue.
	spareConnections = 2000
	// maxPublishing jobs are handed to the master at once. Further ones wait here, where their time does not run:
	// on a busy master they would miss their deadline, and the questions about them would make it busier still.
	maxPublishing = 64
	// drainTimeout is how long requests may go on after the order to stop.
	drainTimeout = 5 * time.Second
)

// Signatures report whether a function is known and has no use for a keyword.
type Signatures struct {
	Runner, Wheel func(function, keyword string) bool
}

// Server is salt-api.
type Server struct {
	cfg        *config.Master
	rest       config.REST
	signatures Signatures
	log        hclog.Logger
	warnings   loglimit.Log
	routes     []route
	addresses  addressRules
	listener   net.Listener
	accessLog  *accessLog
	stats      stats
	working    chan struct{} // a place for each request at work
	publishing chan struct{} // and for each job that is being published
	parsing    chan struct{} // and for each large body that is being parsed
	hub        *hub
	console    *console.Console // nil if there is none
	// life ends with the server. Commands run under it, so a client that leaves does not stop a batch halfway.
	life context.Context

	dialling sync.Mutex
	conn     *rpc.Conn
}

// New checks the settings and binds the port.
func New(cfg *config.Master, signatures Signatures, log hclog.Logger) (s *Server, err error) {
	s = &Server{cfg: cfg, rest: cfg.REST, signatures: signatures, log: log, stats: stats{started: time.Now()}}
	if err := s.checkSettings(); err != nil {
		return nil, err
	}
	s.parsing = make(chan struct{}, maxParsing)
	s.routes = s.routeTable()
	s.working = make(chan struct{}, s.rest.MaxRequests)
	s.hub = newHub(s)
	s.console = s.newConsole()
	s.publishing = make(chan struct{}, maxPublishing)
	if s.addresses, err = newAddressRules(cfg); err != nil {
		return nil, err
	}
	secure, err := s.loadTLS()
	if err != nil {
		return nil, err
	}
	if s.accessLog, err = openAccessLog(s.rest.LogAccessFile); err != nil {
		return nil, cfg.Errorf("rest_cherrypy:log_access_file", "cannot be written: %v", err)
	}
	network := "tcp"
	if s.rest.Host == "0.0.0.0" { // Go would also listen on IPv6, which a firewall may not expect
		network = "tcp4"
	}
	inner, err := net.Listen(network, net.JoinHostPort(s.rest.Host, strconv.Itoa(s.rest.Port)))
	if err != nil {
		return nil, cfg.Errorf("rest_cherrypy:port",
			"cannot be opened: %v; stop the other salt-api, or choose another host or port", err)
	}
	limit := s.rest.MaxRequests + s.rest.MaxStreams + spareConnections
	s.listener = newListener(inner, secure, limit, func() {
		s.warnings.Warn(s.log, "connections", "all connections are taken, so further ones wait: "+
			"find the client that leaves them open, or raise max_requests", "limit", limit)
	})
	return s, nil
}

func (s *Server) checkSettings() error {
	cfg, rest := s.cfg, s.rest
	for _, other := range []string{"rest_tornado", "rest_wsgi"} {
		if cfg.Given.Has(other) {
			return cfg.Errorf(other, "is not served: move its port and certificate to rest_cherrypy, and remove it")
		}
	}
	if rest.Port < 1 || rest.Port > 65535 {
		return cfg.Errorf("rest_cherrypy:port",
			"must be set, as in rest_cherrypy: {port: 8000, ssl_crt: FILE, ssl_key: FILE}")
	}
	for name, n := range map[string]int{
		"max_request_body_size": rest.MaxRequestBodySize, "max_requests": rest.MaxRequests,
		"max_streams":          rest.MaxStreams,
		"max_streams_per_user": rest.MaxStreamsPerUser, "header_timeout": int(rest.HeaderTimeout),
		"transfer_timeout": int(rest.TransferTimeout),
	} {
		if n <= 0 {
			return cfg.Errorf("rest_cherrypy:"+name, "must be above 0")
		}
	}
	for name, path := range map[string]string{
		"webhook_url": rest.WebhookURL, "app_path": rest.AppPath, "static_path": rest.StaticPath,
	} {
		if strings.Trim(path, "/") == "" || strings.ContainsAny(path, "{}") {
			return cfg.Errorf("rest_cherrypy:"+name, "must be a path below the root, such as /%s",
				strings.Split(name, "_")[0])
		}
	}
	for _, origin := range rest.CORSOrigin {
		if !isOrigin(origin) {
			return cfg.Errorf("rest_cherrypy:cors_origin",
				"has %q: name each origin in full, as in https://gui.example.com:8443", origin)
		}
	}
	for _, name := range cfg.NetapiEnableClients {
		if !slices.Contains(clientNames, name) {
			return cfg.Errorf("netapi_enable_clients", "names %s, which is no client: use %s", name,
				strings.Join(clientNames, ", "))
		}
	}
	if len(cfg.NetapiEnableClients) == 0 {
		s.log.Warn("netapi_enable_clients is empty, so the API runs no command: list clients such as local, " +
			"runner and wheel")
	}
	for name, path := range map[string]string{"app": rest.App, "static": rest.Static, "favicon": rest.Favicon} {
		if _, err := os.Stat(path); path != "" && err != nil {
			s.log.Warn(cfg.Errorf("rest_cherrypy:"+name, "cannot be served: %v", err).Error())
		}
	}
	return nil
}

// loadTLS returns nil under disable_ssl.
func (s *Server) loadTLS() (*tls.Config, error) {
	rest := s.rest
	if rest.DisableSSL {
		return nil, nil
	}
	if rest.SSLCert == "" || rest.SSLKey == "" {
		return nil, s.cfg.Errorf("rest_cherrypy",
			"needs ssl_crt and ssl_key, or disable_ssl: True behind a proxy that does TLS")
	}
	var texts [3][]byte
	for i, file := range [][2]string{
		{"ssl_crt", rest.SSLCert}, {"ssl_chain", rest.SSLChain}, {"ssl_key", rest.SSLKey},
	} {
		var err error
		if texts[i], err = os.ReadFile(file[1]); err != nil && file[1] != "" {
			return nil, s.cfg.Errorf("rest_cherrypy:"+file[0], "cannot be read: %v", err)
		}
	}
	pair, err := tls.X509KeyPair(slices.Concat(texts[0], []byte("\n"), texts[1]), texts[2])
	if err != nil {
		return nil, s.cfg.Errorf("rest_cherrypy:ssl_crt", "and ssl_key are no pair in PEM: %v", err)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
	}, nil
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	s.life = life
	server := &http.Server{
		Handler: s, ReadHeaderTimeout: s.rest.HeaderTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnContext: withConnection, ConnState: noteState, DisableGeneralOptionsHandler: true,
		ErrorLog: s.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Error}),
	}
	streams, endStreams := context.WithCancel(ctx)
	var work sync.WaitGroup
	work.Go(func() { s.hub.run(streams) })
	work.Go(func() {
		<-streams.Done()
		defer time.AfterFunc(drainTimeout, end).Stop() // which lets the requests that are left say why they ended
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout+time.Second)
		defer cancel()
		if server.Shutdown(last) != nil {
			_ = server.Close()
		}
	})
	s.log.Info("the API is ready", "address", s.listener.Addr().String(), "tls", !s.rest.DisableSSL)
	err := server.Serve(s.listener)
	endStreams()
	work.Wait()
	s.dialling.Lock()
	defer s.dialling.Unlock()
	if s.conn != nil {
		s.conn.Close()
	}
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	return cmp.Or(err, s.accessLog.close())
}

// master returns the connection to the master, which is made anew after it has gone.
func (s *Server) master() (*rpc.Conn, error) {
	s.dialling.Lock()
	defer s.dialling.Unlock()
	if s.conn != nil && !s.conn.Closed() {
		return s.conn, nil
	}
	conn, err := rpc.Dial(s.cfg.SockDir)
	if err != nil {
		s.warnings.Warn(s.log, "master", "cannot reach the master", "error", err)
		return nil, &problem{
			status: http.StatusServiceUnavailable, reason: "Salt Master is not available.", retryAfter: time.Second,
		}
	}
	s.conn = conn
	return conn, nil
}

// ask calls an endpoint of the master.
func ask[Q, R any](ctx context.Context, s *Server, endpoint rpc.Endpoint[Q, R], request Q) (reply R, err error) {
	conn, err := s.master()
	if err != nil {
		return reply, err
	}
	return endpoint.Call(ctx, conn, request)
}
