// The fabrics of this process, and those that this thread has a part in.
#pragma once

#include <memory>
#include <vector>

namespace stretto::detail {

class Fabric;

/// Lists a fabric that has one rank in this process. Later communicators may share it, and if it is
/// still open at a successful exit, its peers are told that this rank has left.
void list_fabric(const std::shared_ptr<Fabric>& fabric);
std::vector<std::shared_ptr<Fabric>> listed_fabrics();

/// Notes that this thread has created a communicator, or started a request, on a fabric. Its waits
/// on others then advance that one too, since a peer may need that before it can do its part.
void note_used_by_this_thread(Fabric& fabric);
const std::vector<std::weak_ptr<Fabric>>& fabrics_of_this_thread();

}  // namespace stretto::detail
