// Preloaded, it prints what UCX is started with. With FAKE_EFA set it also adds an EFA device to
// those that UCX says it has found.
#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <cstdio>
#include <cstdlib>

namespace {

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libucp.so.0", RTLD_LAZY), name));
}

}  // namespace

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t* params, const ucp_config_t* config,
                              ucp_context_h* context_p) {
  std::printf("ucp_init for %zu peers %s wake-ups\n", params->estimated_num_eps,
              (params->features & UCP_FEATURE_WAKEUP) != 0 ? "with" : "without");
  return real<decltype(ucp_init_version)>("ucp_init_version")(api_major_version, api_minor_version,
                                                              params, config, context_p);
}

void ucp_context_print_info(ucp_context_h context, FILE* stream) {
  real<decltype(ucp_context_print_info)>("ucp_context_print_info")(context, stream);
  if (std::getenv("FAKE_EFA") != nullptr)
    std::fputs("#      resource 9  :  md 3  dev 3  flags -- srd/rdmap0s6:1\n", stream);
}
