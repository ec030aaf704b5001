// Makes a traced program's system call act on its view of the files.
#pragma once

#include "debug/isolation/listings.h"

namespace trainback::isolation {

// A call that reads is given the real path of what the program means. One that writes is given a
// path in the scratch, or is answered from the view. Only on what is shared does it run as it is.
void redirect(Call& call, View& view, Listings& listings);

}  // namespace trainback::isolation
