package state

import "sync"

// workers bounds the parallel states that run at once, and admits them in the order in which they joined its queue.
type workers struct {
	busy chan struct{}

	mu   sync.Mutex
	last chan struct{} // closed when the last in the queue has been admitted
}

func newWorkers(limit int) *workers {
	w := &workers{busy: make(chan struct{}, limit), last: make(chan struct{})}
	close(w.last)
	return w
}

// join takes a place in the queue without waiting. The caller must call await, which returns when it may run.
func (w *workers) join() (await func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	previous, admitted := w.last, make(chan struct{})
	w.last = admitted
	return func() {
		<-previous
		w.busy <- struct{}{}
		close(admitted)
	}
}

// leave frees the worker of a state that has ended.
func (w *workers) leave() { <-w.busy }
