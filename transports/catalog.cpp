#include "transports/catalog.hpp"

#include "transports/shm/shm.hpp"
#include "transports/threads/threads.hpp"

namespace stretto::detail {
namespace {

bool is_automatic(std::string_view setting) { return setting == "auto" || setting == "hip"; }

}  // namespace

const stretto_transport* built_in_transport(std::string_view name) {
  if (name == "threads") return &threads_transport();
  return name == "shm" ? &shm_transport() : nullptr;
}

const stretto_transport& lone_transport() { return threads_transport(); }

TransportChoice choose_transports(const std::string& setting, bool is_one_process) {
  TransportChoice choice{setting};
  if (is_automatic(setting)) {
    choice = {"shm", {"ucx", "mpi"}, setting == "hip"};
  } else if (const std::size_t plus = setting.find('+'); plus < setting.find('/')) {
    choice = {setting.substr(0, plus), {setting.substr(plus + 1)}};
  }
  if (choice.first == "shm" && is_one_process && !choice.between_hosts.empty())
    choice.first = "threads";
  return choice;
}

std::vector<std::string> modules_named_in(const std::string& setting) {
  if (is_automatic(setting)) return {};
  TransportChoice choice = choose_transports(setting, false);
  if (built_in_transport(choice.first) == nullptr) choice.between_hosts.push_back(choice.first);
  return choice.between_hosts;
}

std::string_view advice_for_missing(std::string_view name) {
  if (name == "ucx" || name == "mpi" || name == "cclo") return {};
  return ". The choices are auto, threads, shm, ucx, mpi, hip, cclo, or a plugin's name or path";
}

}  // namespace stretto::detail
