#include "SigncastSource.h"

#include "Animation/AnimSequence.h"
#include "Animation/Skeleton.h"
#include "ILiveLinkClient.h"
#include "IWebSocket.h"
#include "LiveLinkSourceSettings.h"
#include "Misc/CoreDelegates.h"
#include "Misc/EngineVersionComparison.h"
#include "Modules/ModuleManager.h"
#include "Roles/LiveLinkAnimationRole.h"
#include "Roles/LiveLinkAnimationTypes.h"
#include "Roles/LiveLinkBasicRole.h"
#include "SigncastCharacter.h"
#include "WebSocketsModule.h"

DEFINE_LOG_CATEGORY_STATIC(LogSigncast, Log, All);

// A marker may contain any text, and in debug builds FTimecode asserts that it is a valid time of day.
static std::optional<signcast::Timecode> ParseTimeOfDay(const std::string& Text)
{
	const std::optional<signcast::Timecode> Parsed = signcast::parse_timecode(Text);
	const auto IsInRange = [](int Value, int Limit) { return Value >= 0 && Value < Limit; };
	if (Parsed && IsInRange(Parsed->hours, 24) && IsInRange(Parsed->minutes, 60) && IsInRange(Parsed->seconds, 60)) return Parsed;
	return std::nullopt;
}

static signcast::ReceiverOptions AddDefaultToken(signcast::ReceiverOptions Options)
{
	if (Options.token.empty()) Options.token = signcast::ToCore(FPlatformMisc::GetEnvironmentVariable(TEXT("SIGNCAST_TOKEN")));
	return Options;
}

FSigncastSource::FSigncastSource(const FString& InUrl, signcast::ReceiverOptions Options, FName InSubject, const USigncastCharacter& Character)
	: Client(
		  {[this] { OpenSocket(); }, [this] { CloseSocket(); }, [this](const std::string& Text) { if (Socket) Socket->Send(Text.data(), Text.size(), false); }},
		  AddDefaultToken(Options),
		  signcast::ToCore(Character.Declaration))
	, Url(InUrl)
	, Subject(InSubject)
	, FaceSubject(*(InSubject.ToString() + TEXT("_Face")))
	, BoneNames(Character.BoneNames)
	, BoneParents(Character.BoneParents)
	, ReferencePose(Character.ReferencePose)
{
}

FSigncastSource::~FSigncastSource()
{
	FSigncastSource::RequestSourceShutdown();
}

void FSigncastSource::ReceiveClient(ILiveLinkClient* InLiveLink, FGuid InGuid)
{
	LiveLink = InLiveLink;
	Guid = InGuid;
	// ILiveLinkSource::Update runs after Live Link has consumed the tick's frames, inside a loop where event handlers must not add sources.
	// Live Link ticks on this delegate too, and later bindings run first.
	FCoreDelegates::OnSamplingInput.AddRaw(this, &FSigncastSource::UpdateClient);
}

void FSigncastSource::InitializeSettings(ULiveLinkSourceSettings* Settings)
{
	// The core has already interpolated. A preset's Timecode mode is preserved.
	if (Settings->Mode == ELiveLinkSourceMode::EngineTime) Settings->Mode = ELiveLinkSourceMode::Latest;
}

bool FSigncastSource::RequestSourceShutdown()
{
	FCoreDelegates::OnSamplingInput.RemoveAll(this);
	LiveLink = nullptr;
	CloseSocket();
	return true;
}

FText FSigncastSource::GetSourceStatus() const
{
	const FString Detail = LastError.IsEmpty() ? FString::Printf(TEXT("%.0f ms"), Client.get_latency_ms()) : LastError;
	return FText::FromString(signcast::ToUnreal(Client.state) + TEXT(", ") + Detail);
}

void FSigncastSource::OpenSocket()
{
	Socket = FModuleManager::LoadModuleChecked<FWebSocketsModule>(TEXT("WebSockets")).CreateWebSocket(Url);
	Socket->OnConnected().AddLambda([this] { Client.on_open(); });
	Socket->OnConnectionError().AddLambda([this](const FString& Error) { Client.on_closed(signcast::ToCore(Error)); });
	Socket->OnClosed().AddLambda([this](int32, const FString&, bool) { Client.on_closed("the connection closed"); });
	// Only OnRawMessage keeps wire order: each tick delivers every OnMessage before any OnBinaryMessage.
	// BytesRemaining counts within a WebSocket frame, and the server sends each message as one frame.
	Socket->OnRawMessage().AddLambda([this](const void* Data, SIZE_T Size, SIZE_T BytesRemaining) { Client.on_data(Data, Size, BytesRemaining == 0, FPlatformTime::Seconds()); });
	Socket->Connect();
}

void FSigncastSource::CloseSocket()
{
	if (!Socket) return;
	Socket->OnConnected().Clear();
	Socket->OnConnectionError().Clear();
	Socket->OnClosed().Clear();
	Socket->OnRawMessage().Clear();
	Socket->Close();
	Socket.Reset();
}

void FSigncastSource::UpdateClient()
{
	std::vector<signcast::ClientEvent> Events;
	const bool bHasPose = Client.update(FPlatformTime::Seconds(), Pose, Events);
	for (const signcast::ClientEvent& Event : Events)
	{
		if (Event.type == signcast::ClientEvent::Marker && Event.kind == "timecode") Timecode = ParseTimeOfDay(Event.text);
		if (Event.type == signcast::ClientEvent::State && Event.kind != "connecting" && Event.kind != "refused") LastError.Reset();
		if (Event.type == signcast::ClientEvent::Error)
		{
			LastError = signcast::ToUnreal(Event.text);
			UE_LOG(LogSigncast, Warning, TEXT("%s: %s"), *Url, *LastError);
		}
		if (OnEvent) OnEvent(Event);
	}
	if (LiveLink && PushedFaceNames != Client.face_names) PushStaticData();
	if (LiveLink && bHasPose && static_cast<int32>(Pose.rotations.size()) == BoneNames.Num()) PushFrameData();
}

void FSigncastSource::PushStaticData()
{
	PushedFaceNames = Client.face_names;
	FLiveLinkStaticDataStruct Body(FLiveLinkSkeletonStaticData::StaticStruct()), Face(FLiveLinkBaseStaticData::StaticStruct());
	Body.Cast<FLiveLinkSkeletonStaticData>()->SetBoneNames(BoneNames);
	Body.Cast<FLiveLinkSkeletonStaticData>()->SetBoneParents(BoneParents);
	for (const std::string& Name : Client.face_names) Face.GetBaseData()->PropertyNames.Add(FName(*signcast::ToUnreal(Name)));
	Body.GetBaseData()->PropertyNames = Face.GetBaseData()->PropertyNames;
	LiveLink->PushSubjectStaticData_AnyThread({Guid, Subject}, ULiveLinkAnimationRole::StaticClass(), MoveTemp(Body));
	LiveLink->PushSubjectStaticData_AnyThread({Guid, FaceSubject}, ULiveLinkBasicRole::StaticClass(), MoveTemp(Face));
}

void FSigncastSource::PushFrameData()
{
	FLiveLinkFrameDataStruct Body(FLiveLinkAnimationFrameData::StaticStruct()), Face(FLiveLinkBaseFrameData::StaticStruct());
	TArray<FTransform>& LocalTransforms = Body.Cast<FLiveLinkAnimationFrameData>()->Transforms;
	LocalTransforms = ReferencePose;
	for (int32 Bone = 0; Bone < LocalTransforms.Num(); Bone++) LocalTransforms[Bone].SetRotation(signcast::ToUnreal(Pose.rotations[Bone]).GetNormalized());
	if (LocalTransforms.IsValidIndex(Client.hips_index))
	{
		const FTransform Parent = signcast::ComputeComponentTransform(LocalTransforms, BoneParents, BoneParents[Client.hips_index]);
		LocalTransforms[Client.hips_index].SetTranslation(Parent.InverseTransformPosition(signcast::ToUnreal(Pose.root)));
	}

	const FFrameRate Rate = FMath::IsNearlyEqual(Client.fps, 59.94, 0.01) ? FFrameRate(60000, 1001) : FFrameRate(FMath::RoundToInt32(Client.fps), 1);
	const FQualifiedFrameTime SceneTime = Timecode
		? FQualifiedFrameTime(FTimecode(Timecode->hours, Timecode->minutes, Timecode->seconds, Timecode->frames, Timecode->is_drop_frame), Rate)
		: FQualifiedFrameTime(Rate.AsFrameTime(FMath::Fmod(Pose.time, 86400.0)), Rate);
	Pose.face.resize(Client.face_names.size());
	for (FLiveLinkBaseFrameData* Data : {Body.GetBaseData(), Face.GetBaseData()})
	{
		Data->WorldTime = FLiveLinkWorldTime(FPlatformTime::Seconds());
		Data->MetaData.SceneTime = SceneTime;
		for (const double Weight : Pose.face) Data->PropertyValues.Add(static_cast<float>(Weight));
	}
	LiveLink->PushSubjectFrameData_AnyThread({Guid, Subject}, MoveTemp(Body));
	LiveLink->PushSubjectFrameData_AnyThread({Guid, FaceSubject}, MoveTemp(Face));
}

std::vector<signcast::ClipFrame> FSigncastSource::SampleAnimation(const UAnimSequence& Animation) const
{
	std::vector<signcast::ClipFrame> Frames;
	const FReferenceSkeleton& AnimationSkeleton = Animation.GetSkeleton()->GetReferenceSkeleton();
	for (int32 FrameIndex = 0; FrameIndex <= Animation.GetPlayLength() * signcast::Client::clip_fps + 1e-3; FrameIndex++)
	{
		const double Time = FrameIndex / signcast::Client::clip_fps;
		signcast::ClipFrame& Frame = Frames.emplace_back();
		TArray<FTransform> LocalTransforms = ReferencePose;
		for (int32 Bone = 0; Bone < LocalTransforms.Num(); Bone++)
		{
			if (const int32 Index = AnimationSkeleton.FindBoneIndex(BoneNames[Bone]); Index != INDEX_NONE)
			{
#if UE_VERSION_OLDER_THAN(5, 6, 0)
				Animation.GetBoneTransform(LocalTransforms[Bone], FSkeletonPoseBoneIndex(Index), Time, false);
#else
				Animation.GetBoneTransform(LocalTransforms[Bone], FSkeletonPoseBoneIndex(Index), FAnimExtractContext(Time), false);
#endif
			}
			Frame.rotations.push_back(signcast::ToCore(LocalTransforms[Bone].GetRotation()));
		}
		if (LocalTransforms.IsValidIndex(Client.hips_index)) Frame.root = signcast::ToCore(signcast::ComputeComponentTransform(LocalTransforms, BoneParents, Client.hips_index).GetLocation());
	}
	return Frames;
}
