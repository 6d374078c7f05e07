package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

var statusCodes = map[status]int{
	placed: http.StatusCreated, queued: http.StatusAccepted, duplicate: http.StatusConflict, soldOut: http.StatusGone,
}

func newHandler(shop *Shop) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /products/{product}", func(w http.ResponseWriter, r *http.Request) {
		left, err := shop.Stock(r.Context(), r.PathValue("product"))
		reply(w, http.StatusOK, left, err)
	})
	mux.HandleFunc("POST /products/{product}/restock/{qty}", func(w http.ResponseWriter, r *http.Request) {
		qty, err := strconv.ParseUint(r.PathValue("qty"), 10, 16)
		if err != nil {
			http.Error(w, "the quantity must be a number from 0 to 65535", http.StatusBadRequest)
			return
		}
		reply(w, http.StatusOK, "restocked", shop.Restock(r.Context(), r.PathValue("product"), int(qty)))
	})
	mux.HandleFunc("POST /products/{product}/deduct", func(w http.ResponseWriter, r *http.Request) {
		reply(w, http.StatusOK, "deducted", shop.Deduct(r.Context(), r.PathValue("product")))
	})
	mux.HandleFunc("POST /products/{product}/orders/{user}", func(w http.ResponseWriter, r *http.Request) {
		status, err := shop.Place(r.Context(), Order{User: r.PathValue("user"), Product: r.PathValue("product")})
		reply(w, statusCodes[status], status, err)
	})
	return mux
}

// reply sends code and body, or else what err means to a client.
func reply(w http.ResponseWriter, code int, body any, err error) {
	switch {
	case err == nil:
	case errors.Is(err, lockers.ErrLost):
		code, body = http.StatusInternalServerError, "the change may or may not have been made"
	case errors.Is(err, errSoldOut):
		code, body = http.StatusGone, soldOut
	case errors.Is(err, proxy.ErrKey):
		code, body = http.StatusBadRequest, "the name is too long"
	case errors.Is(err, lockers.ErrBusy):
		w.Header().Set("Retry-After", "1")
		code, body = http.StatusTooManyRequests, "busy: try again"
	case proxy.NotRun(err):
		code, body = http.StatusServiceUnavailable, "nothing was changed: try again"
	default:
		slog.Error("request failed", "error", err)
		code, body = http.StatusInternalServerError, "internal error"
	}
	w.WriteHeader(code)
	fmt.Fprintln(w, body)
}
