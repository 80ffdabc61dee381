// A libfabric with one RDMA provider. It has that provider's modes and limits, as its man page states
// them, and the real library's TCP provider moves the data. It also refuses operations at random, and
// reports completions late and out of order. A call that breaks a rule aborts.
// tests/harness/src/mocks.rs lists the settings.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>
#include <string>
#include <vector>

#define RULE(holds, rule)                                                                          \
  do {                                                                                             \
    if (!(holds)) fprintf(stderr, "mock: broken rule in %s: %s\n", __func__, rule), abort();     \
  } while (0)
#define API extern "C" __attribute__((visibility("default")))
#define REAL(name) ((decltype(&name))dlsym(real(), #name))

namespace {

const char *setting(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

struct Provider {
  std::string name;
  int mr_mode;
  size_t key_bytes, inject_bytes;
  uint64_t tag_mask;
};

const Provider &provider() {
  constexpr int BASIC = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  static const Provider all[] = {
      {"verbs;ofi_rxm", BASIC | FI_MR_LOCAL, 4, 64, ~0ul >> 1},
      {"efa", BASIC, 4, 32, ~0ul >> 1},
      {"cxi", FI_MR_ENDPOINT | FI_MR_ALLOCATED, 4, 96, ~0ul >> 16},
  };
  for (auto &each : all)
    if (each.name == setting("MOCK_PROVIDER", "")) return each;
  abort();
}

// Far less than a real provider's, and the least that the transport accepts.
constexpr size_t MESSAGE_BYTES = 1 << 20;

bool demands(int mode) { return provider().mr_mode & mode; }

// The real library, by the name that only its link for compilers has.
void *real() {
  static void *library = dlopen("libfabric.so", RTLD_NOW);
  RULE(library, "libfabric's development files are installed");
  return library;
}

const char *tcp() { return REAL(fi_version)() < FI_VERSION(1, 18) ? "net" : "tcp"; }

void set_text(char *&text, const std::string &value) { free(text), text = strdup(value.c_str()); }

// What the real provider is asked for in place of `info`.
fi_info *for_tcp(const fi_info *info) {
  fi_info *copy = REAL(fi_dupinfo)(info);
  copy->caps &= ~FI_HMEM, copy->mode = 0;
  copy->domain_attr->mr_mode &= FI_MR_VIRT_ADDR;
  copy->fabric_attr->api_version = REAL(fi_version)();
  set_text(copy->fabric_attr->prov_name, tcp());
  set_text(copy->domain_attr->name, setting("OXSHMEM_INTERFACE", "lo"));
  return copy;
}

struct Region;

// One domain, and its endpoint. It is the context of each of their objects.
struct Domain {
  std::string card;
  bool has_hmem;
  std::set<Region *> regions;
  std::vector<fi_cq_tagged_entry> held;
  std::minstd_rand random{1};
  size_t keys = 0, locked = 0, sends = 0, rma = 0, gpu_rma = 0, by_address = 0, by_dmabuf = 0;
};

struct Region {
  fid_mr face, *real;
  Domain *domain;
  char *start;
  size_t bytes;
  uint64_t access;
  bool is_gpu, is_bound;

  bool holds(const iovec &range) const {
    return start <= range.iov_base && (char *)range.iov_base + range.iov_len <= start + bytes;
  }
};

// Version 1.20 added these.
constexpr uint64_t DMABUF = 1ul << 40;
struct DmaBuf {
  int fd;
  uint64_t offset;
  size_t len;
  char *base_addr;
};

Domain &domain_of(void *object) { return *(Domain *)((fid *)object)->context; }

// Points an object at a copy of its table that `change` has edited. `original` gets the table.
template <class Table, class Change> void patch(Table *&table, Table *&original, Change change) {
  static Table copy = [&] { return original = table, change(copy = *table), copy; }();
  table = &copy;
}

fi_ops_fabric *real_fabric;
fi_ops_domain *real_domain;
fi_ops_mr *real_mr;
fi_ops_cq *real_cq;
fi_ops_tagged *real_tagged;
fi_ops_rma *real_rma;
fi_ops *real_ep;

fi_ops region_ops = {
    sizeof region_ops,
    [](fid *object) {
      Region *region = (Region *)object;
      region->domain->regions.erase(region);
      if (region->access & FI_REMOTE_WRITE) region->domain->locked -= region->bytes;
      int status = fi_close(&region->real->fid);
      return delete region, status;
    },
    [](fid *object, fid *to, uint64_t) {
      RULE(demands(FI_MR_ENDPOINT) && to->fclass == FI_CLASS_EP, "bind a region only if the mode says so");
      return ((Region *)object)->is_bound = true, 0;
    },
    [](fid *object, int command, void *) {
      Region *region = (Region *)object;
      RULE(command == FI_ENABLE && region->is_bound, "enable a region once it is bound");
      return region->face.key = region->real->key, 0;
    },
};

int register_memory(fid *object, const fi_mr_attr *given, uint64_t flags, fid_mr **result) {
  Domain &domain = domain_of(object);
  bool is_gpu = given->iface != FI_HMEM_SYSTEM;
  RULE(!is_gpu || domain.has_hmem, "GPU memory needs FI_HMEM");
  std::string vendor = setting("OXSHMEM_GPU_VENDOR", "");
  RULE(!is_gpu || given->iface == (vendor == "amd" ? FI_HMEM_ROCR : FI_HMEM_CUDA), "name the GPU's runtime");
  RULE(demands(FI_MR_PROV_KEY) || given->requested_key >> 8 * provider().key_bytes == 0, "a key fits");
  iovec range = *given->mr_iov;
  if (flags & DMABUF) {
    RULE(is_gpu && fi_version() >= FI_VERSION(1, 20), "a dma-buf needs version 1.20");
    auto *buffer = (const DmaBuf *)given->mr_iov;
    range = {buffer->base_addr + buffer->offset, buffer->len};
    char last;
    bool is_read = pread(buffer->fd, &last, 1, buffer->offset + buffer->len - 1) == 1;
    RULE(is_read && last == ((char *)range.iov_base)[range.iov_len - 1], "the dma-buf holds the range");
  }
  if (given->access & FI_REMOTE_WRITE) {
    if (domain.locked + range.iov_len > strtoul(setting("MOCK_LOCKED", "-1"), nullptr, 10)) return -FI_ENOMEM;
    domain.locked += range.iov_len;
  }
  (flags & DMABUF ? domain.by_dmabuf : domain.by_address) += is_gpu;
  fi_mr_attr attributes{};
  attributes.mr_iov = &range, attributes.iov_count = 1, attributes.access = given->access;
  attributes.requested_key = demands(FI_MR_PROV_KEY) ? getpid() + ++domain.keys : given->requested_key;
  auto *region = new Region{{}, nullptr, &domain, (char *)range.iov_base, range.iov_len, given->access, is_gpu, false};
  if (int status = real_mr->regattr(object, &attributes, 0, &region->real)) return delete region, status;
  region->face = {{FI_CLASS_MR, nullptr, &region_ops}, region, demands(FI_MR_ENDPOINT) ? FI_KEY_NOTAVAIL : region->real->key};
  domain.regions.insert(region);
  return *result = &region->face, 0;
}

// Checks the local side of an operation, and gives whether it lies on a GPU.
template <class Message> bool check_local(Domain &domain, const Message &message, uint64_t access) {
  const iovec &range = *message.msg_iov;
  RULE(range.iov_len <= MESSAGE_BYTES, "an operation is within max_msg_size");
  auto *given = (Region *)(message.desc ? *message.desc : nullptr);
  bool on_gpu = std::any_of(domain.regions.begin(), domain.regions.end(), [&](Region *region) {
    return region->is_gpu && region->holds({range.iov_base, 1});
  });
  RULE(given || !(on_gpu || (demands(FI_MR_LOCAL) && range.iov_len)), "local memory has a descriptor");
  RULE(!given || (domain.regions.count(given) && given->holds(range) && given->access & access),
       "the descriptor covers the memory, for this access");
  // The context is the provider's until the completion.
  memset(message.context, 0xee, sizeof(fi_context2));
  return on_gpu;
}

template <class Message, class Call>
ssize_t post(fid_ep *ep, Message message, uint64_t flags, uint64_t access, Call call) {
  Domain &domain = domain_of(ep);
  bool on_gpu = check_local(domain, message, access);
  message.desc = nullptr;
  ssize_t status = domain.random() % 4 ? call(ep, &message, flags) : -FI_EAGAIN;
  if (status == 0 && access & (FI_READ | FI_WRITE)) domain.rma++, domain.gpu_rma += on_gpu;
  return status;
}

void check_tag(uint64_t tag) { RULE((tag & ~provider().tag_mask) == 0, "reserved bits of a tag are 0"); }

bool is_lost(Domain &domain) { return ++domain.sends == strtoul(setting("MOCK_LOST", "0"), nullptr, 10); }

// A send that is refused, as all are while a connection is made, does not count towards the lost one.
ssize_t counted(Domain &domain, ssize_t status) { return domain.sends -= status != 0, status; }

void patch_tagged(fi_ops_tagged &table) {
  table.recvmsg = [](fid_ep *ep, const fi_msg_tagged *message, uint64_t flags) {
    return check_tag(message->tag), post(ep, *message, flags, FI_RECV, real_tagged->recvmsg);
  };
  table.sendmsg = [](fid_ep *ep, const fi_msg_tagged *message, uint64_t flags) -> ssize_t {
    if (is_lost(domain_of(ep))) return domain_of(ep).held.push_back({message->context}), 0;
    return check_tag(message->tag), counted(domain_of(ep), post(ep, *message, flags, FI_SEND, real_tagged->sendmsg));
  };
  table.inject = [](fid_ep *ep, const void *data, size_t bytes, fi_addr_t to, uint64_t tag) -> ssize_t {
    RULE(bytes <= provider().inject_bytes, "an inject is short");
    Domain &domain = domain_of(ep);
    if (domain.random() % 4 == 0) return -FI_EAGAIN;
    if (is_lost(domain)) return 0;
    return check_tag(tag), counted(domain, real_tagged->inject(ep, data, bytes, to, tag));
  };
}

void patch_rma(fi_ops_rma &table) {
  table.readmsg = [](fid_ep *ep, const fi_msg_rma *message, uint64_t flags) {
    return post(ep, *message, flags, FI_READ, real_rma->readmsg);
  };
  table.writemsg = [](fid_ep *ep, const fi_msg_rma *message, uint64_t flags) {
    RULE(flags & FI_DELIVERY_COMPLETE, "nothing else makes a write visible before a later send");
    return post(ep, *message, flags, FI_WRITE, real_rma->writemsg);
  };
}

ssize_t read_completions(fid_cq *cq, void *entries, size_t most) {
  Domain &domain = domain_of(cq);
  fi_cq_tagged_entry read[16];
  ssize_t count = real_cq->read(cq, read, std::size(read));
  if (count < 0 && count != -FI_EAGAIN) return count;
  domain.held.insert(domain.held.end(), read, read + std::max(count, ssize_t(0)));
  std::shuffle(domain.held.begin(), domain.held.end(), domain.random);
  size_t given = std::min(most, domain.random() % (domain.held.size() + 1));
  std::copy(domain.held.end() - given, domain.held.end(), (fi_cq_tagged_entry *)entries);
  domain.held.resize(domain.held.size() - given);
  return given ? given : -FI_EAGAIN;
}

int close_endpoint(fid *ep) {
  Domain &domain = domain_of(ep);
  RULE(!demands(FI_MR_ENDPOINT) || domain.regions.empty(), "bound regions close before their endpoint");
  dprintf(2, "mock: closed %s; RMA %s, from a GPU %s; GPU chunks by address %s, by dma-buf %s\n", domain.card.c_str(),
          domain.rma ? "yes" : "no", domain.gpu_rma ? "yes" : "no", domain.by_address ? "yes" : "no",
          domain.by_dmabuf ? "yes" : "no");
  return real_ep->close(ep);
}

void patch_domain(fi_ops_domain &table) {
  table.cq_open = [](fid_domain *domain, fi_cq_attr *attributes, fid_cq **cq, void *) {
    RULE(attributes->format == FI_CQ_FORMAT_TAGGED, "the mock has one format");
    int status = real_domain->cq_open(domain, attributes, cq, &domain_of(domain));
    if (status == 0) patch((*cq)->ops, real_cq, [](fi_ops_cq &table) { table.read = read_completions; });
    return status;
  };
  table.endpoint = [](fid_domain *domain, fi_info *info, fid_ep **ep, void *context) {
    // The real provider opens one of its own for each connection.
    if (info->ep_attr->type != FI_EP_RDM) return real_domain->endpoint(domain, info, ep, context);
    if (int status = real_domain->endpoint(domain, for_tcp(info), ep, &domain_of(domain))) return status;
    patch((*ep)->tagged, real_tagged, patch_tagged), patch((*ep)->rma, real_rma, patch_rma);
    return patch((*ep)->fid.ops, real_ep, [](fi_ops &table) { table.close = close_endpoint; }), 0;
  };
}

int open_domain(fid_fabric *fabric, fi_info *info, fid_domain **domain, void *) {
  auto *state = new Domain{info->domain_attr->name, bool(info->caps & FI_HMEM)};
  if (int status = real_fabric->domain(fabric, for_tcp(info), domain, state)) return status;
  patch((*domain)->ops, real_domain, patch_domain);
  return patch((*domain)->mr, real_mr, [](fi_ops_mr &table) { table.regattr = register_memory; }), 0;
}

} // namespace

API uint32_t fi_version() { return FI_VERSION(1, atoi(setting("MOCK_FABRIC_MINOR", "20"))); }
API const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
API fi_info *fi_dupinfo(const fi_info *info) { return REAL(fi_dupinfo)(info); }
API void fi_freeinfo(fi_info *info) { REAL(fi_freeinfo)(info); }

API int fi_fabric(fi_fabric_attr *attributes, fid_fabric **fabric, void *context) {
  fi_fabric_attr copy = *attributes;
  copy.prov_name = (char *)tcp();
  if (int status = REAL(fi_fabric)(&copy, fabric, context)) return status;
  return patch((*fabric)->ops, real_fabric, [](fi_ops_fabric &table) { table.domain = open_domain; }), 0;
}

// Offers two cards.
API int fi_getinfo(uint32_t, const char *, const char *, uint64_t, const fi_info *hints, fi_info **result) {
  const char *asked = hints->fabric_attr->prov_name;
  int mr_mode = provider().mr_mode | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
  bool is_known = (hints->domain_attr->mr_mode & mr_mode) == mr_mode && hints->mode & FI_CONTEXT2;
  *result = nullptr;
  if ((asked && asked != provider().name) || !is_known) return -FI_ENODATA;
  fi_info *wanted = for_tcp(hints), *found;
  wanted->addr_format = FI_SOCKADDR_IN;
  if (int status = REAL(fi_getinfo)(REAL(fi_version)(), nullptr, nullptr, 0, wanted, &found)) return status;
  for (const char *card : {"card1", "card0"}) {
    fi_info *offer = fi_dupinfo(found);
    offer->next = *result, *result = offer;
    offer->caps |= hints->caps & FI_HMEM, offer->mode = FI_CONTEXT2;
    offer->tx_attr->inject_size = provider().inject_bytes;
    offer->ep_attr->mem_tag_format = provider().tag_mask, offer->ep_attr->max_msg_size = MESSAGE_BYTES;
    offer->domain_attr->mr_mode = mr_mode, offer->domain_attr->mr_key_size = provider().key_bytes;
    set_text(offer->domain_attr->name, card), set_text(offer->fabric_attr->prov_name, provider().name);
  }
  return fi_freeinfo(wanted), fi_freeinfo(found), 0;
}
